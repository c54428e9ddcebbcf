//! Functions that SQL can call. They are declared by hand in `sql/`, beside their types and
//! comments, and must read their arguments as declared there.

use pgrx::pg_sys;

use super::catch::{catch, to_error_data};
use super::table::Shape;
use super::value::form_row;
use super::{Oid, Value};
use crate::base::error::{Error, Result, SqlState};

unsafe extern "C-unwind" {
    // pgrx's own declaration would catch the error again.
    fn ThrowErrorData(data: *mut pg_sys::ErrorData);
}

/// Exports `$body: fn(&Call) -> Result<Option<Value>>` under the C name `$name`.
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
pub unsafe fn enter(info: pg_sys::FunctionCallInfo, body: fn(&Call) -> Result<Option<Value>>) -> pg_sys::Datum {
    // SAFETY: the caller's promise, which is also what lets the error jump over this frame.
    unsafe {
        let outcome = pg_sys::panic::pgrx_extern_c_guard(|| catch(|| body(&Call(info))).map_err(to_error_data));
        match outcome {
            Ok(Some(value)) => value.0,
            Ok(None) => pgrx::pg_return_null(info),
            Err(mut data) => {
                ThrowErrorData(&mut data);
                unreachable!("an ERROR does not return")
            }
        }
    }
}

pub struct Call(pg_sys::FunctionCallInfo);

impl Call {
    pub fn value(&self, position: usize) -> Option<Value> {
        // SAFETY: `enter` vouches for the pointer, and the position is checked.
        unsafe {
            assert!(position < (*self.0).nargs as usize, "the SQL declaration lacks an argument");
            pgrx::pg_getarg_datum(self.0, position).map(Value)
        }
    }

    pub fn required(&self, position: usize, name: &str) -> Result<Value> {
        self.value(position).ok_or_else(|| {
            Error::new(SqlState::NULL_NOT_ALLOWED, format!("{name} must not be null"))
                .hint(format!("Give {name} a value."))
        })
    }

    /// A `text` or `json` argument.
    pub fn text(&self, position: usize) -> Option<&str> {
        self.value(position).map(|value| value.as_str(self))
    }

    pub fn bytes(&self, position: usize) -> Option<&[u8]> {
        self.value(position).map(|value| value.as_bytes(self))
    }

    /// A `jsonb` argument that our own SQL has made. NULL reads as `null`.
    pub fn parsed<T: serde::de::DeserializeOwned>(&self, position: usize) -> Result<T> {
        serde_json::from_str(self.jsonb(position).as_deref().unwrap_or("null"))
            .map_err(|error| Error::invalid(format!("invalid argument {}: {error}", position + 1)))
    }

    pub fn jsonb(&self, position: usize) -> Option<String> {
        self.value(position).map(|value| value.spelled(pg_sys::JSONBOID))
    }

    /// Whether this is a procedure called outside any transaction block or function, which may commit.
    pub(super) fn may_commit(&self) -> bool {
        // SAFETY: `enter` vouches for the pointer, and the context is cast only after its tag is checked.
        unsafe {
            let context = (*self.0).context;
            pgrx::is_a(context, pg_sys::NodeTag::T_CallContext) && !(*context.cast::<pg_sys::CallContext>()).atomic
        }
    }

    /// A value of the function's composite result type. Attributes past `values` are NULL, and
    /// values past its attributes are dropped, so library and schema may differ by a version.
    pub fn row(&self, values: &[Option<Value>]) -> Value {
        // SAFETY: the descriptor is blessed.
        unsafe { form_row(self.result_shape(), values.iter().copied().enumerate()) }
    }

    /// Like `row`, by the attributes' names.
    pub fn named_row(&self, values: &[(&str, Option<Value>)]) -> Value {
        let descriptor = self.result_shape();
        // SAFETY: the descriptor is blessed, and lives as long as the call.
        let shape = unsafe { Shape::new(descriptor) };
        let index = |name: &str| Some(shape.attributes.iter().find(|attribute| attribute.name == name)?.index);
        shape.row(values.iter().filter_map(|&(name, value)| Some((index(name)?, value))))
    }

    fn result_shape(&self) -> pg_sys::TupleDesc {
        let (mut oid, mut shape) = (Oid::INVALID, std::ptr::null_mut());
        // SAFETY: `enter` vouches for the pointer; the descriptor is used only if there is one.
        unsafe {
            let class = pg_sys::get_call_result_type(self.0, &mut oid, &mut shape);
            assert_eq!(class, pg_sys::TypeFuncClass::TYPEFUNC_COMPOSITE);
            pg_sys::BlessTupleDesc(shape)
        }
    }
}

/// The role that the session acts as, whatever SECURITY DEFINER functions it has entered.
pub fn outer_role() -> Oid {
    // SAFETY: reads a global that is set once the session has started.
    unsafe { pg_sys::GetOuterUserId() }
}
