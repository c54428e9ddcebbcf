//! Making and reading datums.

use std::ffi::c_char;

use pgrx::pg_sys::{self, Datum};

use super::{Oid, c_string, owned};

/// A datum that is not NULL.
#[derive(Clone, Copy)]
pub struct Value(pub(super) Datum);

macro_rules! from_scalar {
    ($($scalar:ty),*) => {$(
        impl From<$scalar> for Value {
            fn from(scalar: $scalar) -> Self {
                Self(Datum::from(scalar))
            }
        }
    )*};
}
from_scalar!(bool, i16, i32, i64, Oid);

impl From<usize> for Value {
    /// A `bigint`.
    fn from(count: usize) -> Self {
        Self(Datum::from(count))
    }
}

/// A row's physical address, a `tid`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address([u16; 3]);

impl Address {
    /// The value points into `self`.
    pub fn borrowed(&self) -> Value {
        Value(Datum::from(self.0.as_ptr()))
    }
}

impl Value {
    /// A `bytea`, or a `text` if the bytes are UTF-8 without NUL.
    pub fn bytes(bytes: &[u8]) -> Self {
        let size = bytes.len() + pg_sys::VARHDRSZ;
        // SAFETY: palloc returns `size` aligned bytes, or raises an error past the 1 GB that a
        // header can express.
        unsafe {
            let value = pg_sys::palloc(size).cast::<u8>();
            pgrx::set_varsize_4b(value.cast(), size as i32);
            value.add(pg_sys::VARHDRSZ).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Self(Datum::from(value))
        }
    }

    pub fn text(text: &str) -> Self {
        Self::bytes(text.as_bytes())
    }

    pub fn jsonb(json: &serde_json::Value) -> Self {
        let text = c_string(&json.to_string());
        // SAFETY: jsonb_in takes one terminated string.
        Self(unsafe {
            pg_sys::OidInputFunctionCall(pg_sys::F_JSONB_IN.into(), text.as_ptr().cast_mut(), Oid::INVALID, -1)
        })
    }

    pub fn array(element: Oid, values: impl IntoIterator<Item = Self>) -> Self {
        let values: Vec<_> = values.into_iter().map(Some).collect();
        Self::matrix(element, &[values.len()], &values)
    }

    pub fn texts<S: AsRef<str>>(texts: &[S]) -> Self {
        Self::array(pg_sys::TEXTOID, texts.iter().map(|text| Self::text(text.as_ref())))
    }

    /// An array with the given length in each dimension.
    pub fn matrix(element: Oid, lengths: &[usize], values: &[Option<Self>]) -> Self {
        assert_eq!(lengths.iter().product::<usize>(), values.len());
        let mut datums: Vec<_> = values.iter().map(|value| value.map_or(Datum::null(), |value| value.0)).collect();
        let mut nulls: Vec<_> = values.iter().map(Option::is_none).collect();
        let mut lengths: Vec<_> = lengths.iter().map(|&length| length as i32).collect();
        let mut starts = vec![1; lengths.len()];
        let (mut length, mut by_value, mut alignment) = (0, false, 0 as c_char);
        // SAFETY: the vectors are as long as `lengths` says, which was checked above.
        unsafe {
            pg_sys::get_typlenbyvalalign(element, &mut length, &mut by_value, &mut alignment);
            Self(Datum::from(pg_sys::construct_md_array(
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
                lengths.len() as i32,
                lengths.as_mut_ptr(),
                starts.as_mut_ptr(),
                element,
                length.into(),
                by_value,
                alignment,
            )))
        }
    }

    pub fn as_bool(self) -> bool {
        self.0.value() as u8 != 0
    }

    pub fn as_i32(self) -> i32 {
        self.0.value() as i32
    }

    pub fn as_i64(self) -> i64 {
        self.0.value() as i64
    }

    /// The elements of a `bigint[]` that are not NULL.
    pub fn as_i64s(self) -> Vec<i64> {
        // SAFETY: the value is an array of bigints.
        let array = unsafe { <pgrx::Array<i64> as pgrx::FromDatum>::from_datum(self.0, false) };
        array.into_iter().flatten().flatten().collect()
    }

    pub fn as_oid(self) -> Oid {
        Oid::from(self.0.value() as u32)
    }

    pub fn as_address(self) -> Address {
        // SAFETY: a tid is a pointer to three aligned 16-bit words.
        Address(unsafe { self.0.cast_mut_ptr::<[u16; 3]>().read() })
    }

    /// The contents of a variable-length value that `_owner` keeps alive.
    pub(super) fn as_bytes<O>(self, _owner: &O) -> &[u8] {
        // SAFETY: the value is a varlena; once inline and uncompressed it is one run of bytes.
        unsafe {
            let mut value = self.0.cast_mut_ptr::<pg_sys::varlena>();
            if !is_plain(value) {
                value = pg_sys::pg_detoast_datum_packed(value);
            }
            pgrx::varlena_to_byte_slice(value)
        }
    }

    /// A `text` or `json` that `owner` keeps alive.
    pub fn as_str<O>(self, owner: &O) -> &str {
        // SAFETY: the extension installs only into UTF-8 databases, whose text is validated on input.
        unsafe { std::str::from_utf8_unchecked(self.as_bytes(owner)) }
    }

    /// The text that the type's output function gives.
    pub fn spelled(self, oid: Oid) -> String {
        let (mut output, mut is_varlena) = (Oid::INVALID, false);
        // SAFETY: an output function returns a terminated string of its own allocation.
        unsafe {
            pg_sys::getTypeOutputInfo(oid, &mut output, &mut is_varlena);
            let text = pg_sys::OidOutputFunctionCall(output, self.0);
            let spelled = owned(text).unwrap_or_default();
            pg_sys::pfree(text.cast());
            spelled
        }
    }
}

/// # Safety
/// `value` must point to a varlena.
pub(super) unsafe fn is_plain(value: *const pg_sys::varlena) -> bool {
    // SAFETY: the caller's promise.
    unsafe { !pgrx::varatt_is_1b_e(value) && !pgrx::varatt_is_4b_c(value) }
}

/// A composite value; attributes that `values` does not name are NULL.
///
/// # Safety
/// `shape` must be a valid descriptor of a named or blessed type.
pub(super) unsafe fn form_row(shape: pg_sys::TupleDesc, values: impl Iterator<Item = (usize, Option<Value>)>) -> Value {
    // SAFETY: the caller's promise; both vectors have one element for each attribute.
    unsafe {
        let width = (*shape).natts as usize;
        let (mut datums, mut nulls) = (vec![Datum::null(); width], vec![true; width]);
        for (attribute, value) in values {
            if let Some(value) = value.filter(|_| attribute < width) {
                (datums[attribute], nulls[attribute]) = (value.0, false);
            }
        }
        let tuple = pg_sys::heap_form_tuple(shape, datums.as_mut_ptr(), nulls.as_mut_ptr());
        Value(pg_sys::HeapTupleHeaderGetDatum((*tuple).t_data))
    }
}
