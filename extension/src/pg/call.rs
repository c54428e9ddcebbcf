//! Functions that SQL can call. They are declared by hand in `sql/`, beside their types and comments. Arguments and
//! results are checked against those declarations.

use std::ffi::c_int;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, SysCacheIdentifier};

use super::catch::{catch, guarded, to_error_data};
use super::roles::Owner;
use super::table::Shape;
use super::value::BaseType;
use super::{Memory, Oid, Override, Value, c_string, reserve};
use crate::base::error::{Error, Result, SqlState};

unsafe extern "C-unwind" {
    // pgrx's own declaration would catch the error again.
    fn ThrowErrorData(data: *mut pg_sys::ErrorData);
}

/// How many times its length a text can take once it is unescaped, and JSON once it is parsed whole.
pub const TEXT_GROWTH: usize = 2;
pub const JSON_GROWTH: usize = 40;

/// What an SQL function gives. `None` is NULL.
pub type Answer<'m> = Result<Option<Value<'m>>>;

/// Exports `$body: fn(&Call) -> Answer` under the C name `$name`.
macro_rules! sql_function {
    ($name:literal, $body:path) => {
        const _: () = {
            #[unsafe(export_name = concat!("pg_finfo_", $name))]
            extern "C" fn info() -> &'static pgrx::pg_sys::Pg_finfo_record {
                &pgrx::pg_sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = $name)]
            unsafe extern "C-unwind" fn entry(info: pgrx::pg_sys::FunctionCallInfo) -> pgrx::pg_sys::Datum {
                // SAFETY: the function manager is the only caller.
                unsafe { $crate::pg::call::enter(info, $body) }
            }
        };
    };
}
pub(crate) use sql_function;

/// # Safety
/// `info` must come from the function manager, with no Rust destructor pending in between.
#[expect(clippy::result_large_err, reason = "a box would leak when the error is thrown")]
pub unsafe fn enter(info: pg_sys::FunctionCallInfo, body: fn(&Call) -> Answer) -> pg_sys::Datum {
    // SAFETY: the caller's promise, which is also what lets the error jump over this frame.
    unsafe {
        let answer = || {
            // Throwing an error again adds the callers' context, so it must not have that already.
            let _context = Override::new(&raw mut pg_sys::error_context_stack, null_mut());
            let call = Call::new(info);
            Ok(body(&call)?.map(|value| value.of(call.result)))
        };
        match pg_sys::panic::pgrx_extern_c_guard(|| catch(|| reserve::during(answer)).map_err(to_error_data)) {
            Ok(Some(datum)) => datum,
            Ok(None) => pgrx::pg_return_null(info),
            Err(mut data) => {
                ThrowErrorData(&mut data);
                unreachable!("an ERROR does not return")
            }
        }
    }
}

pub struct Call {
    info: pg_sys::FunctionCallInfo,
    /// One for each of the arguments.
    types: *const Oid,
    count: usize,
    pub result: BaseType,
    /// Where the answer is to be made.
    pub memory: Memory,
}

impl Call {
    /// # Safety
    /// `info` must come from the function manager, and outlive the result.
    unsafe fn new(info: pg_sys::FunctionCallInfo) -> Self {
        let (mut types, mut count) = (null_mut(), 0);
        // SAFETY: the caller's promise. A function's current context lasts until it returns.
        unsafe {
            let result = pg_sys::get_func_signature((*(*info).flinfo).fn_oid, &mut types, &mut count);
            assert!(count <= (*info).nargs.into());
            Self { info, types, count: count as usize, result: BaseType::of(result), memory: Memory::current() }
        }
    }

    pub fn value(&self, position: usize) -> Option<Value<'_>> {
        // SAFETY: the position is checked, and the function manager passes what was declared.
        unsafe {
            assert!(position < self.count, "the SQL declaration lacks an argument");
            let datum = pgrx::pg_getarg_datum(self.info, position)?;
            Some(Value::new(datum, BaseType::of(*self.types.add(position))))
        }
    }

    pub fn required(&self, position: usize, name: &str) -> Result<Value<'_>> {
        self.value(position).ok_or_else(|| {
            Error::new(SqlState::NULL_NOT_ALLOWED, format!("{name} must not be null"))
                .hint(format!("Give {name} a value."))
        })
    }

    /// A `text` or `json` argument.
    pub fn text(&self, position: usize) -> Option<&str> {
        let text = self.value(position)?.str_in(&self.memory);
        reserve::add(text.len() * TEXT_GROWTH);
        Some(text)
    }

    pub fn required_text(&self, position: usize, name: &str) -> Result<&str> {
        self.required(position, name)?;
        Ok(self.text(position).unwrap_or_default())
    }

    pub fn bytes(&self, position: usize) -> Option<&[u8]> {
        self.value(position).map(|value| value.bytes_in(&self.memory))
    }

    /// The text of a `jsonb`, `json` or `text` argument that is to be parsed whole.
    pub fn json(&self, position: usize) -> Option<String> {
        let json = self.value(position)?.spelled();
        reserve::add(json.len() * JSON_GROWTH);
        Some(json)
    }

    /// JSON that our own SQL has made. NULL reads as `null`.
    pub fn parsed<T: serde::de::DeserializeOwned>(&self, position: usize) -> Result<T> {
        serde_json::from_str(self.json(position).as_deref().unwrap_or("null"))
            .map_err(|error| Error::invalid(format!("invalid argument {}: {error}", position + 1)))
    }

    /// Whether this is a procedure called outside any transaction block or function, which may commit.
    pub(super) fn may_commit(&self) -> bool {
        // SAFETY: `new` vouches for the pointer, and the context is cast only after its tag is checked.
        unsafe {
            let context = (*self.info).context;
            pgrx::is_a(context, pg_sys::NodeTag::T_CallContext) && !(*context.cast::<pg_sys::CallContext>()).atomic
        }
    }

    /// A value of the function's composite result type, by the attributes' names. Those that are not given are NULL,
    /// and those that it lacks are dropped, so library and schema may differ by a version.
    pub fn row(&self, values: &[(&str, Option<Value>)]) -> Value<'_> {
        let (mut oid, mut descriptor) = (Oid::INVALID, null_mut());
        // SAFETY: `new` vouches for the pointer. The descriptor is used only if there is one, and is a blessed copy.
        let shape = self.memory.within(|| unsafe {
            let class = pg_sys::get_call_result_type(self.info, &mut oid, &mut descriptor);
            assert_eq!(class, pg_sys::TypeFuncClass::TYPEFUNC_COMPOSITE);
            Shape::new(pg_sys::BlessTupleDesc(descriptor))
        });
        let index = |name: &str| Some(shape.attributes.iter().find(|attribute| attribute.name == name)?.index);
        shape.row(&self.memory, values.iter().filter_map(|&(name, value)| Some((index(name)?, value))))
    }

    /// Hands the call to the function that has this one's name after an underscore, which runs as their owner.
    /// If that gives a set, it must not be in plain SQL, which keeps its rows in this call's memory.
    pub fn forward_as_owner(&self) -> Option<Value<'_>> {
        // SAFETY: the other function is checked to take and give the same types, so the same call suits it.
        unsafe {
            let own = (*(*self.info).flinfo).fn_oid;
            let tuple = pg_sys::SearchSysCache1(SysCacheIdentifier::PROCOID as c_int, own.into());
            let row = pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_proc>(tuple.as_mut().expect("it is running"));
            let name = c_string(&format!("_{}", pg_sys::name_data_to_str(&(*row).proname)));
            let twin = pg_sys::GetSysCacheOid(
                SysCacheIdentifier::PROCNAMEARGSNSP as c_int,
                pg_sys::Anum_pg_proc_oid as i16,
                name.as_ptr().into(),
                (&raw const (*row).proargtypes).into(),
                (*row).pronamespace.into(),
                pg_sys::Datum::null(),
            );
            let (owner, result) = (Owner((*row).proowner), ((*row).prorettype, (*row).proretset));
            pg_sys::ReleaseSysCache(tuple);
            assert_eq!((pg_sys::get_func_rettype(twin), pg_sys::get_func_retset(twin)), result);

            let function = super::function::look_up(&self.memory, twin);
            let _function = Override::new(&raw mut (*self.info).flinfo, function);
            let address = (*function).fn_addr?;
            let datum = owner.act(|| self.memory.within(|| guarded(|| address(self.info))));
            (!(*self.info).isnull).then(|| Value::new(datum, self.result))
        }
    }
}
