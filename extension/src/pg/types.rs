//! What the catalog knows about a type: reading its text, and comparing its values.

use std::cell::{Cell, UnsafeCell};
use std::cmp::Ordering;
use std::ffi::{c_char, c_int, c_void};

use pgrx::pg_sys::{self, Datum, ffi::pg_guard_ffi_boundary};

use super::table::Shape;
use super::value::is_plain;
use super::{Oid, Value, c_string, owned};

unsafe extern "C-unwind" {
    fn datum_image_eq(left: Datum, right: Datum, by_value: bool, length: c_int) -> bool;
}

/// A function from the catalog, looked up once.
pub struct Function(Box<UnsafeCell<pg_sys::FmgrInfo>>);

impl Function {
    pub fn new(oid: impl Into<Oid>) -> Self {
        let info = Box::<UnsafeCell<pg_sys::FmgrInfo>>::default();
        // SAFETY: fmgr_info fills the struct, which stays at its address in the box.
        unsafe { pg_sys::fmgr_info(oid.into(), info.get()) };
        Self(info)
    }

    /// `None` is SQL's NULL.
    pub fn call<const N: usize>(&self, collation: Oid, arguments: [Value; N]) -> Option<Value> {
        #[repr(C)]
        struct Frame<const N: usize> {
            head: pg_sys::FunctionCallInfoBaseData,
            arguments: [pg_sys::NullableDatum; N],
        }
        let mut frame = Frame {
            head: pg_sys::FunctionCallInfoBaseData {
                flinfo: self.0.get(),
                fncollation: collation,
                nargs: N as i16,
                ..Default::default()
            },
            arguments: arguments.map(|value| pg_sys::NullableDatum { value: value.0, isnull: false }),
        };
        let info = (&raw mut frame).cast::<pg_sys::FunctionCallInfoBaseData>();
        // SAFETY: the frame has the layout of LOCAL_FCINFO, and fmgr_info has set the address.
        unsafe {
            let function = (*self.0.get()).fn_addr?;
            let result = pg_guard_ffi_boundary(|| function(info));
            (!(*info).isnull).then_some(Value(result))
        }
    }
}

/// How values of a type lie in memory.
#[derive(Clone, Copy)]
pub struct Layout {
    pub length: i16,
    pub(super) by_value: bool,
}

impl Layout {
    /// The bits of a by-value datum that count; the others depend on who widened it.
    fn bits(self, value: Value) -> usize {
        value.0.value() << (usize::BITS - 8 * self.length as u32)
    }

    /// Whether both hold the same bytes, however each is stored. This needs no `=` operator.
    pub fn identical(self, left: Value, right: Value) -> bool {
        if self.by_value {
            return self.bits(left) == self.bits(right);
        }
        // SAFETY: both are values of this layout, and varlenas if its length is -1.
        unsafe {
            if self.length == -1 && is_plain(left.0.cast_mut_ptr()) && is_plain(right.0.cast_mut_ptr()) {
                return left.as_bytes(&self) == right.as_bytes(&self);
            }
            pg_guard_ffi_boundary(|| datum_image_eq(left.0, right.0, false, self.length.into()))
        }
    }

    /// An arbitrary total order, in which only identical values tie. Not for fixed-length types
    /// that are passed by reference.
    pub fn order_by_bytes(self, left: Value, right: Value) -> Ordering {
        if self.by_value {
            return self.bits(left).cmp(&self.bits(right));
        }
        assert_eq!(self.length, -1);
        left.as_bytes(&self).cmp(right.as_bytes(&self))
    }
}

/// A column's type with any domains peeled off.
pub struct Type {
    pub base: Oid,
    pub modifier: i32,
    domain: Option<Oid>,
    domain_cache: Cell<*mut c_void>,
    input: Function,
    input_parameter: Oid,
}

impl Type {
    pub fn new(oid: Oid, mut modifier: i32) -> Self {
        let (mut input, mut input_parameter) = (Oid::INVALID, Oid::INVALID);
        // SAFETY: catalog lookups, which raise an error for an unknown type.
        let base = unsafe {
            let base = pg_sys::getBaseTypeAndTypmod(oid, &mut modifier);
            pg_sys::getTypeInputInfo(base, &mut input, &mut input_parameter);
            base
        };
        let domain = (base != oid).then_some(oid);
        Self { base, modifier, domain, domain_cache: Cell::default(), input: Function::new(input), input_parameter }
    }

    pub fn is_domain(&self) -> bool {
        self.domain.is_some()
    }

    /// The base type's name, qualified, with its length or precision.
    pub fn name(&self) -> String {
        let flags = pg_sys::FORMAT_TYPE_TYPEMOD_GIVEN | pg_sys::FORMAT_TYPE_FORCE_QUALIFY;
        // SAFETY: a catalog lookup, which returns a terminated string.
        unsafe { owned(pg_sys::format_type_extended(self.base, self.modifier, flags as u16)).unwrap_or_default() }
    }

    /// `OPERATOR(schema.=)` of the base type's default operator class, if it has one.
    pub fn equality(&self) -> Option<String> {
        // SAFETY: catalog lookups. A type's cache entry is never freed, and the tuple is used before its release.
        unsafe {
            let operator = (*pg_sys::lookup_type_cache(self.base, pg_sys::TYPECACHE_EQ_OPR as c_int)).eq_opr;
            let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::OPEROID as c_int, operator.into());
            if tuple.is_null() {
                return None;
            }
            let row = pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_operator>(tuple);
            let schema = owned(pg_sys::quote_identifier(pg_sys::get_namespace_name((*row).oprnamespace)));
            let name = owned((*row).oprname.data.as_ptr());
            pg_sys::ReleaseSysCache(tuple);
            Some(format!("OPERATOR({}.{})", schema?, name?))
        }
    }

    pub fn is_enum(&self) -> bool {
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::type_is_enum(self.base) }
    }

    pub fn is_string(&self) -> bool {
        let (mut category, mut preferred) = (0 as c_char, false);
        // SAFETY: a catalog lookup into two locals.
        unsafe { pg_sys::get_type_category_preferred(self.base, &mut category, &mut preferred) };
        category as u8 == pg_sys::TYPCATEGORY_STRING
    }

    /// The element type, if this is an ordinary array.
    pub fn element(&self) -> Option<Oid> {
        // SAFETY: catalog lookups, which answer InvalidOid for "none".
        unsafe {
            let element = pg_sys::get_element_type(self.base);
            (element != Oid::INVALID && pg_sys::get_array_type(element) == self.base).then_some(element)
        }
    }

    /// The attributes, if this is a composite type.
    pub fn shape(&self) -> Option<Shape> {
        // SAFETY: the lookup returns a copy that lives as long as the call.
        unsafe {
            pg_sys::type_is_rowtype(self.base).then(|| Shape::new(pg_sys::lookup_rowtype_tupdesc_copy(self.base, -1)))
        }
    }

    /// Runs the base type's input function, which raises an error for bad text.
    pub fn read(&self, text: &str) -> Value {
        let text = c_string(text);
        // SAFETY: the function and its parameter were looked up together.
        Value(unsafe {
            pg_sys::InputFunctionCall(self.input.0.get(), text.as_ptr().cast_mut(), self.input_parameter, self.modifier)
        })
    }

    /// Raises an error if the value breaks a constraint of the domain.
    pub fn check_domain(&self, value: Option<Value>) {
        let Some(domain) = self.domain else { return };
        let datum = value.map_or(Datum::null(), |value| value.0);
        // SAFETY: the cache starts out null and is allocated in the call's memory, as `self` is used.
        unsafe {
            pg_sys::domain_check(
                datum,
                value.is_none(),
                domain,
                self.domain_cache.as_ptr(),
                pg_sys::CurrentMemoryContext,
            )
        }
    }
}
