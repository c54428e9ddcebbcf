//! Functions that SQL can call. They are declared by hand in `sql/`, beside their types and comments. Arguments and
//! results are checked against those declarations.

use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::pg_sys::{self, SysCacheIdentifier};

use super::catch::{catch, guarded, to_error_data};
use super::convert::{self, FromSql, JsonText, Named, TEXT_GROWTH, ToSql};
use super::error::Result;
use super::raw::{Override, c_string};
use super::roles::Owner;
use super::routine::Signature;
use super::shape::Shape;
use super::{Memory, Oid, Value, function, reserve};

unsafe extern "C-unwind" {
    // pgrx's own declaration would catch the error again.
    fn ThrowErrorData(data: *mut pg_sys::ErrorData);
}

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
            Ok(body(&call)?.map(|value| value.of(call.signature.result)))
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
    pub signature: Rc<Signature>,
    /// Where the answer is to be made.
    pub memory: Memory,
}

impl Call {
    /// # Safety
    /// `info` must come from the function manager, and outlive the result.
    unsafe fn new(info: pg_sys::FunctionCallInfo) -> Self {
        // SAFETY: the caller's promise. A function's current context lasts until it returns.
        unsafe {
            let signature = Signature::of((*(*info).flinfo).fn_oid);
            assert!(signature.arguments.len() <= (*info).nargs as usize);
            Self { info, signature, memory: Memory::current() }
        }
    }

    pub fn value(&self, name: &str) -> Option<Value<'_>> {
        let position = self.signature.position(name);
        // SAFETY: the function manager passes what was declared.
        unsafe { Some(Value::new(pgrx::pg_getarg_datum(self.info, position)?, self.signature.arguments[position].1)) }
    }

    pub fn required(&self, name: &str) -> Result<Value<'_>> {
        self.value(name).ok_or_else(|| convert::must_not_be_null(name))
    }

    pub fn get<T: FromSql>(&self, name: &str) -> T {
        convert::read(name, self.value(name), &self.memory)
    }

    /// A `text` or `json` argument, without a copy.
    pub fn text(&self, name: &str) -> Option<&str> {
        let text = self.value(name)?.str_in(&self.memory);
        reserve::add(text.len() * TEXT_GROWTH);
        Some(text)
    }

    pub fn required_text(&self, name: &str) -> Result<&str> {
        self.text(name).ok_or_else(|| convert::must_not_be_null(name))
    }

    /// The text of a `jsonb`, `json` or `text` argument that is to be parsed whole.
    pub fn json(&self, name: &str) -> Option<String> {
        self.get::<Option<JsonText>>(name).map(|json| json.0)
    }

    /// Whether this is a procedure called outside any transaction block or function, which may commit.
    pub(super) fn may_commit(&self) -> bool {
        // SAFETY: `new` vouches for the pointer, and the context is cast only after its tag is checked.
        unsafe {
            let context = (*self.info).context;
            pgrx::is_a(context, pg_sys::NodeTag::T_CallContext) && !(*context.cast::<pg_sys::CallContext>()).atomic
        }
    }

    /// For a result of variable length.
    pub fn answer(&self, value: &dyn ToSql) -> Answer<'_> {
        Ok(value.to_sql(&self.memory, self.signature.result).map(|value| self.memory.copy(value)))
    }

    /// The attributes of a composite result.
    pub fn result_shape(&self) -> Shape<'_> {
        let (mut oid, mut descriptor) = (Oid::INVALID, null_mut());
        // SAFETY: `new` vouches for the pointer. The descriptor is used only if there is one, and is a blessed copy.
        self.memory.within(|| unsafe {
            let class = pg_sys::get_call_result_type(self.info, &mut oid, &mut descriptor);
            assert_eq!(class, pg_sys::TypeFuncClass::TYPEFUNC_COMPOSITE);
            Shape::new(pg_sys::BlessTupleDesc(descriptor))
        })
    }

    pub fn row(&self, values: &Named) -> Answer<'_> {
        Ok(Some(self.result_shape().row_of(&self.memory, values)))
    }

    pub fn owner(&self) -> Owner {
        Owner(self.signature.owner)
    }

    /// Hands the call to the function that has this one's name after an underscore.
    pub fn forward(&self) -> Option<Value<'_>> {
        // SAFETY: the other function is checked to take and give the same types, so the same call suits it. It is
        // looked up into memory that lasts between the rows of a set.
        unsafe {
            let own = (*self.info).flinfo;
            if (*own).fn_extra.is_null() {
                (*own).fn_extra = function::look_up(&Memory((*own).fn_mcxt), self.twin()).cast();
            }
            let twin = (*own).fn_extra.cast::<pg_sys::FmgrInfo>();
            let _function = Override::new(&raw mut (*self.info).flinfo, twin);
            let address = (*twin).fn_addr?;
            let datum = self.memory.within(|| guarded(|| address(self.info)));
            (!(*self.info).isnull).then(|| Value::new(datum, self.signature.result))
        }
    }

    fn twin(&self) -> Oid {
        let name = c_string(&format!("_{}", self.signature.name));
        let types: Vec<_> = self.signature.arguments.iter().map(|(_, base)| base.oid()).collect();
        // SAFETY: catalog lookups, with as many types as are announced. They raise an error for the InvalidOid.
        unsafe {
            let own = (*(*self.info).flinfo).fn_oid;
            let twin = pg_sys::GetSysCacheOid(
                SysCacheIdentifier::PROCNAMEARGSNSP as _,
                pg_sys::Anum_pg_proc_oid as i16,
                name.as_ptr().into(),
                pg_sys::buildoidvector(types.as_ptr(), types.len() as i32).into(),
                pg_sys::get_func_namespace(own).into(),
                pg_sys::Datum::null(),
            );
            let result = |function| (pg_sys::get_func_rettype(function), pg_sys::get_func_retset(function));
            assert_eq!(result(twin), result(own));
            twin
        }
    }
}
