//! The session's settings, changed for a while.

use std::ffi::{CStr, c_int};

use pgrx::pg_sys::{self, GucAction, GucContext, GucSource};

use super::catch::{Ending, catch};
use super::error::Result;
use super::raw::{Override, c_string, owned};

unsafe extern "C" {
    static mut extra_float_digits: c_int;
    static mut bytea_output: c_int;
    static mut xmloption: c_int;
}

const BYTEA_OUTPUT_HEX: c_int = 1;

/// Runs input or output functions so that their text means the same in every session. With the year first, a date such
/// as 03/04/2026 is refused.
pub fn neutral<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: each is a value that SET could give the variable.
    let _neutral = unsafe {
        (
            Override::new(&raw mut pg_sys::DateStyle, pg_sys::USE_ISO_DATES as c_int),
            Override::new(&raw mut pg_sys::DateOrder, pg_sys::DATEORDER_YMD as c_int),
            Override::new(&raw mut pg_sys::IntervalStyle, pg_sys::INTSTYLE_POSTGRES as c_int),
            Override::new(&raw mut extra_float_digits, 3),
            Override::new(&raw mut bytea_output, BYTEA_OUTPUT_HEX),
            Override::new(&raw mut xmloption, pg_sys::XmlOptionType::XMLOPTION_CONTENT as c_int),
            Override::new(&raw mut pg_sys::Array_nulls, true),
            Override::new(&raw mut pg_sys::quote_all_identifiers, false),
        )
    };
    work()
}

/// Has NULL in an array's text mean a null, as it does in what an output function gives.
pub fn with_array_nulls<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the setting takes any bool.
    let _on = unsafe { Override::new(&raw mut pg_sys::Array_nulls, true) };
    work()
}

/// Until the present level of settings ends.
fn set(name: &CStr, value: &str) {
    let (value, source, action) = (c_string(value), GucSource::PGC_S_SESSION, GucAction::GUC_ACTION_SAVE);
    // SAFETY: both strings are terminated, and it raises an error for what a user could not set.
    unsafe {
        pg_sys::set_config_option(
            name.as_ptr(),
            value.as_ptr(),
            GucContext::PGC_USERSET,
            source,
            action,
            true,
            0,
            false,
        )
    };
}

/// Empty for one that does not exist.
pub fn get(name: &CStr) -> String {
    // SAFETY: takes a terminated name, and gives a terminated string or null.
    unsafe { owned(pg_sys::GetConfigOption(name.as_ptr(), true, false)) }.unwrap_or_default()
}

/// Runs `work` with a setting, as a function's SET clause does. `ending` says whether settings that `work` itself
/// changes are kept.
pub fn with<T>(name: &CStr, value: &str, ending: Ending, work: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the level is ended below, on every way out.
    let level = unsafe { pg_sys::NewGUCNestLevel() };
    let result = catch(|| {
        set(name, value);
        work()
    });
    // SAFETY: it ends the levels of any function that an error has cut short too.
    unsafe { pg_sys::AtEOXact_GUC(result.is_ok() && ending == Ending::Keep, level) };
    result
}
