//! Functions as the catalog declares them, and calls of the extension's own SQL functions.

use std::cell::RefCell;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::pg_sys::{self, Datum, NullableDatum, SysCacheIdentifier};

use super::catch::guarded;
use super::convert::{self, FromSql, Named};
use super::error::{Error, SqlState, raise};
use super::raw::owned;
use super::types::Type;
use super::value::{Address, BaseType};
use super::{Oid, Value, function, memory};

pub struct Signature {
    pub name: String,
    pub(super) owner: Oid,
    pub(super) arguments: Vec<(String, BaseType)>,
    pub result: BaseType,
}

/// Tells the versions of a function's row apart, as PL/pgSQL does.
type Version = (Oid, pg_sys::TransactionId, Address);

thread_local! {
    /// The one that was last asked for. Reading it anew would be a tenth of each `emit`.
    static LAST: RefCell<Option<(Version, Rc<Signature>)>> = RefCell::default();
}

impl Signature {
    pub(super) fn of(function: Oid) -> Rc<Self> {
        // SAFETY: the tuple is one of pg_proc, and is used before its release.
        unsafe {
            let tuple = pg_sys::SearchSysCache1(SysCacheIdentifier::PROCOID as c_int, function.into());
            let row = tuple.as_mut().expect("it exists");
            let version = (function, (*row.t_data).t_choice.t_heap.t_xmin, Address::new(row.t_self));
            let kept = LAST.take().filter(|last| last.0 == version);
            let signature = kept.map_or_else(|| Rc::new(Self::read(row)), |last| last.1);
            pg_sys::ReleaseSysCache(tuple);
            LAST.set(Some((version, signature.clone())));
            signature
        }
    }

    /// # Safety
    /// The tuple must be one of pg_proc.
    unsafe fn read(tuple: pg_sys::HeapTuple) -> Self {
        let (mut types, mut names, mut modes) = (null_mut(), null_mut(), null_mut());
        // SAFETY: the caller's promise. Each array is null, or has an element for each argument.
        unsafe {
            let row = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_proc>(tuple);
            let count = pg_sys::get_func_arg_info(tuple, &mut types, &mut names, &mut modes) as usize;
            let is_given = |&at: &usize| modes.is_null() || matches!(*modes.add(at) as u8, b'i' | b'b');
            let name = |at: usize| if names.is_null() { None } else { owned(*names.add(at)) };
            let argument = |at: usize| (name(at).unwrap_or_default(), BaseType::of(*types.add(at)));
            Self {
                name: pg_sys::name_data_to_str(&row.proname).to_owned(),
                owner: row.proowner,
                arguments: (0..count).filter(is_given).map(argument).collect(),
                result: BaseType::of(row.prorettype),
            }
        }
    }

    pub(super) fn position(&self, name: &str) -> usize {
        self.arguments.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
            let message = format!("function intake.{} has no argument \"{name}\"", self.name);
            raise(Error::new(SqlState::UNDEFINED_FUNCTION, message).hint("Run: ALTER EXTENSION pg_intake UPDATE;"))
        })
    }
}

/// Calls a function of the schema `intake` with all of its arguments. It must be volatile to see the newest rows.
pub fn call<T: FromSql>(name: &str, arguments: &Named) -> T {
    memory::scratch(|memory| {
        let oid = Type::new(memory, pg_sys::REGPROCOID, -1).read(&format!("intake.{name}")).as_oid();
        let (signature, count) = (Signature::of(oid), arguments.len());
        assert_eq!(signature.arguments.len(), count, "the arguments of {name}");
        let mut given = vec![NullableDatum { value: Datum::null(), isnull: true }; count];
        for (name, value) in arguments {
            let position = signature.position(name);
            let declared = signature.arguments[position].1;
            if let Some(value) = value.to_sql(memory, declared) {
                given[position] = NullableDatum { value: value.of(declared), isnull: false };
            }
        }
        // SAFETY: the frame is what SizeForFunctionCallInfo asks for, and each argument has its declared type.
        let result = unsafe {
            let size = size_of::<pg_sys::FunctionCallInfoBaseData>() + size_of_val(&*given);
            let frame = pg_sys::palloc0(size).cast::<pg_sys::FunctionCallInfoBaseData>();
            let info = function::look_up(memory, oid);
            assert!(!(*info).fn_retset && !(*info).fn_strict, "{name} gives a set, or is strict");
            ((*frame).flinfo, (*frame).nargs) = (info, count as i16);
            (*frame).fncollation = pg_sys::DEFAULT_COLLATION_OID;
            (*frame).args.as_mut_ptr().copy_from_nonoverlapping(given.as_ptr(), count);
            let address = (*info).fn_addr.expect("a function has code");
            let datum = guarded(|| address(frame));
            (!(*frame).isnull).then(|| Value::new(datum, signature.result))
        };
        convert::read(name, result, memory)
    })
}

/// Like `call`, for a function that gives nothing.
pub fn run(name: &str, arguments: &Named) {
    call(name, arguments)
}
