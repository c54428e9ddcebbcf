//! Makes values in a memory context.

use std::ffi::{c_char, c_int};

use pgrx::pg_sys::{self, Datum};

use super::catch::guarded;
use super::error::{Error, raise};
use super::types::Type;
use super::value::BaseType;
use super::{Memory, Oid, Value, reserve};

unsafe extern "C-unwind" {
    fn construct_md_array(
        values: *const Datum,
        nulls: *const bool,
        dimensions: c_int,
        lengths: *const c_int,
        starts: *const c_int,
        element: Oid,
        length: c_int,
        by_value: bool,
        alignment: c_char,
    ) -> *mut pg_sys::ArrayType;
}

/// A value of variable length that outlives any context.
#[derive(PartialEq)]
pub struct Kept(Vec<u8>, BaseType);

impl Kept {
    pub fn of(value: Value) -> Self {
        reserve::add(value.size());
        Self(value.as_bytes().into_owned(), value.base())
    }

    pub fn value<'m>(&self, memory: &'m Memory) -> Value<'m> {
        memory.varlena(&self.0, self.1)
    }
}

impl Memory {
    fn varlena(&self, bytes: &[u8], base: BaseType) -> Value<'_> {
        let size = bytes.len() + pg_sys::VARHDRSZ;
        // SAFETY: it gives `size` aligned bytes or null, and raises an error past the 1 GB that a header can express.
        unsafe {
            let value = pg_sys::MemoryContextAllocExtended(self.0, size, pg_sys::MCXT_ALLOC_NO_OOM as _).cast::<u8>();
            if value.is_null() {
                reserve::spend();
                raise(Error::out_of_memory());
            }
            pgrx::set_varsize_4b(value.cast(), size as i32);
            value.add(pg_sys::VARHDRSZ).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Value::new(Datum::from(value), base)
        }
    }

    /// Copies a value, which must be of variable length, into this memory.
    pub fn copy(&self, value: Value) -> Value<'_> {
        self.varlena(&value.as_bytes(), value.base())
    }

    pub fn bytea(&self, bytes: &[u8]) -> Value<'_> {
        self.varlena(bytes, BaseType::BYTEA)
    }

    pub fn text(&self, text: &str) -> Value<'_> {
        self.varlena(text.as_bytes(), BaseType::TEXT)
    }

    pub fn uuid(&self, bytes: [u8; 16]) -> Value<'_> {
        self.fixed(&bytes, BaseType::of(pg_sys::UUIDOID))
    }

    pub fn interval(&self, microseconds: i64) -> Value<'_> {
        self.fixed(&[microseconds.to_ne_bytes(), [0; 8]].concat(), BaseType::of(pg_sys::INTERVALOID))
    }

    fn fixed(&self, bytes: &[u8], base: BaseType) -> Value<'_> {
        // SAFETY: the memory is aligned for any type, and the callers give a whole value.
        unsafe {
            let value = pg_sys::MemoryContextAlloc(self.0, bytes.len()).cast::<u8>();
            value.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Value::new(Datum::from(value), base)
        }
    }

    pub fn varchar(&self, text: &str) -> Value<'_> {
        self.varlena(text.as_bytes(), BaseType::VARCHAR)
    }

    pub fn jsonb(&self, json: &serde_json::Value) -> Value<'_> {
        Type::new(self, pg_sys::JSONBOID, -1).read(&json.to_string())
    }

    pub fn array<'v>(&self, element: Oid, values: impl IntoIterator<Item = Value<'v>>) -> Value<'_> {
        let values: Vec<_> = values.into_iter().map(Some).collect();
        self.matrix(element, &[values.len()], &values)
    }

    pub fn texts<S: AsRef<str>>(&self, texts: &[S]) -> Value<'_> {
        self.array(pg_sys::TEXTOID, texts.iter().map(|text| self.text(text.as_ref())))
    }

    /// An array with the given length in each dimension.
    pub fn matrix(&self, element: Oid, lengths: &[usize], values: &[Option<Value>]) -> Value<'_> {
        assert_eq!(lengths.iter().product::<usize>(), values.len());
        let base = BaseType::of(element);
        let datums: Vec<_> = values.iter().map(|value| value.map_or(Datum::null(), |value| value.of(base))).collect();
        let nulls: Vec<_> = values.iter().map(Option::is_none).collect();
        let lengths: Vec<_> = lengths.iter().map(|&length| length as c_int).collect();
        let starts = vec![1; lengths.len()];
        let (mut length, mut by_value, mut alignment) = (0, false, 0 as c_char);
        // SAFETY: the vectors are as long as `lengths` says, and the values are of the element's type. They are copied.
        self.within(|| unsafe {
            pg_sys::get_typlenbyvalalign(element, &mut length, &mut by_value, &mut alignment);
            let array = guarded(|| {
                construct_md_array(
                    datums.as_ptr(),
                    nulls.as_ptr(),
                    lengths.len() as c_int,
                    lengths.as_ptr(),
                    starts.as_ptr(),
                    element,
                    length.into(),
                    by_value,
                    alignment,
                )
            });
            Value::new(Datum::from(array), BaseType::of(pg_sys::get_array_type(element)))
        })
    }
}
