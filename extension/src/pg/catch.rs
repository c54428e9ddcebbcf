//! Catching and raising PostgreSQL errors whole, and subtransactions.
//!
//! pgrx turns an error into a panic but drops its constraint, column and context, and any SQLSTATE
//! that it does not know. An error context callback sees the error before that, and copies it.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::panic::AssertUnwindSafe;
use std::ptr::null_mut;

use pgrx::pg_sys::panic::CaughtError;
use pgrx::{PgTryBuilder, pg_guard, pg_sys};

use super::{Override, c_string, owned};
use crate::base::error::{Error, Fields, Result, SqlState};

thread_local! {
    static LAST_ERROR: Cell<Option<Error>> = const { Cell::new(None) };
}

#[pg_guard]
unsafe extern "C-unwind" fn copy_error(_argument: *mut c_void) {
    // SAFETY: callbacks run while an error is current, which is what CopyErrorData needs, along
    // with a memory context other than ErrorContext. The copy's strings are null or terminated.
    unsafe {
        let _memory = Override::new(&raw mut pg_sys::CurrentMemoryContext, pg_sys::TopMemoryContext);
        let copy = pg_sys::CopyErrorData();
        let data = &*copy;
        if data.elevel == pg_sys::PGERROR as i32 {
            LAST_ERROR.set(Some(Error {
                code: SqlState(std::array::from_fn(|i| b'0' + ((data.sqlerrcode >> (6 * i)) & 0x3F) as u8)),
                message: owned(data.message).unwrap_or_default(),
                fields: Box::new(Fields {
                    detail: owned(data.detail),
                    hint: owned(data.hint),
                    context: owned(data.context),
                    schema: owned(data.schema_name),
                    table: owned(data.table_name),
                    column: owned(data.column_name),
                    datatype: owned(data.datatype_name),
                    constraint: owned(data.constraint_name),
                }),
            }));
        }
        pg_sys::FreeErrorData(copy);
    }
}

/// Turns errors raised by PostgreSQL into `Err`. Nothing is rolled back, so the caller must either
/// roll back or pass the error on.
pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut callback = pg_sys::ErrorContextCallback {
        // SAFETY: a plain read of a global.
        previous: unsafe { pg_sys::error_context_stack },
        callback: Some(copy_error),
        arg: null_mut(),
    };
    // SAFETY: the callback outlives its place on the stack, which `_installed` gives up first.
    let _installed = unsafe { Override::new(&raw mut pg_sys::error_context_stack, &raw mut callback) };
    PgTryBuilder::new(AssertUnwindSafe(work))
        .catch_others(|caught| {
            let (CaughtError::PostgresError(thrown)
            | CaughtError::ErrorReport(thrown)
            | CaughtError::RustPanic { ereport: thrown, .. }) = caught;
            let whole = LAST_ERROR.take().filter(|error| error.message == thrown.message());
            Err(whole.unwrap_or_else(|| Error::new(SqlState::INTERNAL, thrown.message())))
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

/// Runs `work` in a subtransaction, which is always undone if it fails. Values made inside stay
/// valid, because they belong to the caller's memory context.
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
