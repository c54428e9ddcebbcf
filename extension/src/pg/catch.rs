//! Catching and raising PostgreSQL errors whole, and subtransactions.

use std::ffi::{c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;

use pgrx::pg_sys::panic::CaughtError;
use pgrx::{PgSqlErrorCode, PgTryBuilder, pg_sys};

use super::error::{Error, Fields, Result, SqlState, raise};
use super::raw::{c_string, owned};
use super::{memory, reserve};

fn sql_state(code: c_int) -> SqlState {
    SqlState(std::array::from_fn(|place| b'0' + ((code >> (6 * place)) & 0x3F) as u8))
}

/// Calls into PostgreSQL where a user's code may run, or memory may run out. pgrx's own guard drops an error's
/// constraint, column and context and any SQLSTATE that it does not know, and needs memory to catch a lack of it.
///
/// # Safety
/// `call` must own nothing that has a destructor, and call only functions that pgrx has not wrapped.
pub(super) unsafe fn guarded<T>(call: impl FnOnce() -> T) -> T {
    // SAFETY: the steps of PG_TRY and PG_CATCH. A jump passes over `call` alone.
    unsafe {
        let saved = (pg_sys::PG_exception_stack, pg_sys::error_context_stack, pg_sys::CurrentMemoryContext);
        let mut result = None;
        cee_scape::call_with_sigsetjmp(false, |landing| {
            pg_sys::PG_exception_stack = std::ptr::from_ref(landing).cast_mut().cast();
            result = Some(call());
            0
        });
        (pg_sys::PG_exception_stack, pg_sys::error_context_stack) = (saved.0, saved.1);
        result.unwrap_or_else(|| {
            pg_sys::CurrentMemoryContext = saved.2;
            raise(take_error())
        })
    }
}

/// # Safety
/// An error must be current.
#[cold]
unsafe fn take_error() -> Error {
    // SAFETY: the caller's promise. The copy's strings are null or terminated.
    unsafe {
        if pg_sys::geterrcode() == PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY as c_int {
            reserve::spend();
        }
        memory::scratch(|_| {
            let data = &*pg_sys::CopyErrorData();
            pg_sys::FlushErrorState();
            let fields = Fields {
                detail: owned(data.detail),
                hint: owned(data.hint),
                context: owned(data.context),
                schema: owned(data.schema_name),
                table: owned(data.table_name),
                column: owned(data.column_name),
                datatype: owned(data.datatype_name),
                constraint: owned(data.constraint_name),
            };
            let message = owned(data.message).unwrap_or_default();
            Error { code: sql_state(data.sqlerrcode), message, fields: Box::new(fields) }
        })
    }
}

/// Turns raised errors, and panics, into `Err`. Nothing is rolled back, so the caller must either roll back or pass
/// the error on.
pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let catch_ours = || {
        catch_unwind(AssertUnwindSafe(work))
            .unwrap_or_else(|payload| Err(*payload.downcast().unwrap_or_else(|other| resume_unwind(other))))
    };
    PgTryBuilder::new(AssertUnwindSafe(catch_ours))
        .catch_others(|caught| {
            let (CaughtError::PostgresError(thrown)
            | CaughtError::ErrorReport(thrown)
            | CaughtError::RustPanic { ereport: thrown, .. }) = caught;
            let mut error = Error::new(sql_state(thrown.sql_error_code() as c_int), thrown.message());
            error.fields.detail = thrown.detail().map(String::from);
            error.fields.hint = thrown.hint().map(String::from);
            Err(error)
        })
        .execute()
}

/// Copies `error` into PostgreSQL's memory, so that no Rust value is alive when it is thrown.
pub(super) fn to_error_data(error: Error) -> pg_sys::ErrorData {
    let copy = |text: Option<&str>| -> *mut c_char {
        // SAFETY: the argument is a terminated string.
        text.map_or(null_mut(), |text| unsafe { pg_sys::pstrdup(c_string(text).as_ptr()) })
    };
    let fields = &error.fields;
    pg_sys::ErrorData {
        elevel: pg_sys::PGERROR as i32,
        filename: c"pg_intake".as_ptr(),
        funcname: c"pg_intake".as_ptr(),
        sqlerrcode: error.code.0.iter().rev().fold(0, |code, c| (code << 6) | i32::from(c - b'0')),
        message: copy(Some(&error.message)),
        detail: copy(fields.detail.as_deref()),
        hint: copy(fields.hint.as_deref()),
        context: copy(fields.context.as_deref()),
        schema_name: copy(fields.schema.as_deref()),
        table_name: copy(fields.table.as_deref()),
        column_name: copy(fields.column.as_deref()),
        datatype_name: copy(fields.datatype.as_deref()),
        constraint_name: copy(fields.constraint.as_deref()),
        ..Default::default()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Keep,
    Undo,
}

/// Runs `work` in a subtransaction, which is always undone if it fails.
pub fn subtransaction<T>(ending: Ending, work: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the sequence that PL/pgSQL uses for an EXCEPTION block. The saved context and owner
    // belong to the enclosing transaction, so they outlive the subtransaction.
    unsafe {
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = memory;
        let result = catch(work);
        if result.is_ok() && ending == Ending::Keep {
            pg_sys::ReleaseCurrentSubTransaction();
        } else {
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
        }
        pg_sys::CurrentMemoryContext = memory;
        pg_sys::CurrentResourceOwner = owner;
        result
    }
}

/// How many subtransaction ids this transaction holds.
pub fn subtransaction_ids() -> usize {
    // SAFETY: MyProc is set in every backend that runs SQL, and only its owner changes this field.
    usize::from(unsafe { (*pg_sys::MyProc).subxidStatus.count })
}

/// Whether every statement of this transaction sees the same snapshot.
pub fn snapshot_is_fixed() -> bool {
    // SAFETY: a plain read of a global.
    unsafe { pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32 }
}
