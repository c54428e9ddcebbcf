//! What the catalog knows about a type, and reading its text.

use std::cell::{Cell, OnceCell};
use std::ffi::{c_char, c_int, c_void};

use pgrx::pg_sys::{self, Datum};

use super::catch::guarded;
use super::raw::c_string;
use super::shape::Shape;
use super::value::BaseType;
use super::{Memory, Oid, Value, function, names, settings};

unsafe extern "C-unwind" {
    fn InputFunctionCall(function: *mut pg_sys::FmgrInfo, text: *const c_char, parameter: Oid, modifier: i32) -> Datum;
    fn domain_check(value: Datum, is_null: bool, domain: Oid, cache: *mut *mut c_void, memory: pg_sys::MemoryContext);
}

/// A column's type with any domains peeled off.
pub struct Type<'m> {
    pub memory: &'m Memory,
    base: BaseType,
    modifier: i32,
    domain: Option<Oid>,
    domain_cache: Cell<*mut c_void>,
    /// The input function and its parameter. Most values are made without it.
    input: OnceCell<(*mut pg_sys::FmgrInfo, Oid)>,
}

impl<'m> Type<'m> {
    pub fn new(memory: &'m Memory, oid: Oid, mut modifier: i32) -> Self {
        // SAFETY: a catalog lookup, which raises an error for an unknown type.
        let base = BaseType::of(unsafe { pg_sys::getBaseTypeAndTypmod(oid, &mut modifier) });
        let (domain, domain_cache, input) = ((base.oid() != oid).then_some(oid), Cell::default(), OnceCell::new());
        Self { memory, base, modifier, domain, domain_cache, input }
    }

    fn look_up_input(&self) -> (*mut pg_sys::FmgrInfo, Oid) {
        let (mut input, mut parameter) = (Oid::INVALID, Oid::INVALID);
        // SAFETY: a catalog lookup into two locals.
        unsafe { pg_sys::getTypeInputInfo(self.base.oid(), &mut input, &mut parameter) };
        (function::look_up(self.memory, input), parameter)
    }

    pub fn base(&self) -> BaseType {
        self.base
    }

    pub fn modifier(&self) -> i32 {
        self.modifier
    }

    pub fn is_domain(&self) -> bool {
        self.domain.is_some()
    }

    /// The base type's name, with its length or precision.
    pub fn name(&self) -> String {
        names::of_type(self.base.oid(), self.modifier)
    }

    /// The equality operator of the base type's default operator class, if it has one.
    pub fn equality(&self) -> Option<Oid> {
        // SAFETY: a catalog lookup, whose entry is never freed.
        let operator =
            unsafe { (*pg_sys::lookup_type_cache(self.base.oid(), pg_sys::TYPECACHE_EQ_OPR as c_int)).eq_opr };
        (operator != Oid::INVALID).then_some(operator)
    }

    pub fn is_enum(&self) -> bool {
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::type_is_enum(self.base.oid()) }
    }

    pub fn is_string(&self) -> bool {
        let (mut category, mut preferred) = (0 as c_char, false);
        // SAFETY: a catalog lookup into two locals.
        unsafe { pg_sys::get_type_category_preferred(self.base.oid(), &mut category, &mut preferred) };
        category as u8 == pg_sys::TYPCATEGORY_STRING
    }

    /// The element type, if this is an ordinary array.
    pub fn element(&self) -> Option<Oid> {
        // SAFETY: catalog lookups, which answer InvalidOid for "none".
        unsafe {
            let element = pg_sys::get_element_type(self.base.oid());
            (element != Oid::INVALID && pg_sys::get_array_type(element) == self.base.oid()).then_some(element)
        }
    }

    /// The attributes, if this is a composite type.
    pub fn shape(&self) -> Option<Shape<'m>> {
        let oid = self.base.oid();
        // SAFETY: the lookup makes a copy, in our memory.
        self.memory.within(|| unsafe {
            pg_sys::type_is_rowtype(oid).then(|| Shape::new(pg_sys::lookup_rowtype_tupdesc_copy(oid, -1)))
        })
    }

    /// Runs the base type's input function, which raises an error for bad text. Of the session's settings it follows
    /// only the time zone, and for `money` the locale.
    pub fn read(&self, text: &str) -> Value<'m> {
        let (text, &(input, parameter)) = (c_string(text), self.input.get_or_init(|| self.look_up_input()));
        // SAFETY: the function and its parameter were looked up together, and it allocates its result.
        unsafe {
            let read = || guarded(|| InputFunctionCall(input, text.as_ptr(), parameter, self.modifier));
            Value::new(self.memory.within(|| settings::neutral(read)), self.base)
        }
    }

    /// Raises an error if the value breaks a constraint of the domain.
    pub fn check_domain(&self, value: Option<Value>) {
        let Some(domain) = self.domain else { return };
        let datum = value.map_or(Datum::null(), |value| value.of(self.base));
        // SAFETY: the cache starts out null, and is allocated in memory that outlives it.
        unsafe { guarded(|| domain_check(datum, value.is_none(), domain, self.domain_cache.as_ptr(), self.memory.0)) }
    }
}
