//! A value as text that reads back as the same value, in any session and after a restore.

use std::ffi::c_int;

use pgrx::pg_sys;

use super::clock::Zone;
use super::types::Type;
use super::{Oid, Override, Value};

unsafe extern "C" {
    static mut extra_float_digits: c_int;
    static mut bytea_output: c_int;
}

const BYTEA_OUTPUT_HEX: c_int = 1;

pub struct Spelling {
    /// With any domains peeled off.
    pub base: Type,
    greenwich: Zone,
}

impl Spelling {
    pub fn new(oid: Oid) -> Self {
        let base = Type::new(oid, -1);
        // The text of money depends on the locale, and it is stored as a bigint.
        let base = if base.base == pg_sys::MONEYOID { Type::new(pg_sys::INT8OID, -1) } else { base };
        Self { base, greenwich: Zone::fixed(0) }
    }

    pub fn spell(&self, value: Value) -> String {
        self.with_fixed_settings(|| value.spelled(self.base.base))
    }

    pub fn read(&self, text: &str) -> Value {
        self.with_fixed_settings(|| self.base.read(text))
    }

    /// Appends bytes that differ whenever the spellings do. The commonest types are not spelled for that.
    pub fn append_bytes(&self, value: Value, bytes: &mut Vec<u8>) {
        match self.base.base {
            pg_sys::BOOLOID => bytes.push(value.as_bool().into()),
            pg_sys::INT2OID => bytes.extend((value.as_i32() as i16).to_le_bytes()),
            pg_sys::INT4OID | pg_sys::DATEOID => bytes.extend(value.as_i32().to_le_bytes()),
            pg_sys::INT8OID | pg_sys::TIMESTAMPOID | pg_sys::TIMESTAMPTZOID => {
                bytes.extend(value.as_i64().to_le_bytes())
            }
            pg_sys::TEXTOID | pg_sys::VARCHAROID | pg_sys::BYTEAOID => bytes.extend(value.as_bytes(self)),
            // SAFETY: a uuid is a pointer to 16 bytes.
            pg_sys::UUIDOID => bytes.extend(unsafe { value.0.cast_mut_ptr::<[u8; 16]>().read() }),
            _ => bytes.extend(self.spell(value).bytes()),
        }
    }

    fn with_fixed_settings<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: each is a value that SET could give the variable.
        let _fixed = unsafe {
            (
                Override::new(&raw mut pg_sys::DateStyle, pg_sys::USE_ISO_DATES as c_int),
                Override::new(&raw mut pg_sys::IntervalStyle, pg_sys::INTSTYLE_POSTGRES as c_int),
                Override::new(&raw mut extra_float_digits, 3),
                Override::new(&raw mut bytea_output, BYTEA_OUTPUT_HEX),
                Override::new(&raw mut pg_sys::Array_nulls, true),
            )
        };
        self.greenwich.apply(work)
    }
}
