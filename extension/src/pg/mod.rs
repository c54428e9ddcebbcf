//! Safe faces for the parts of PostgreSQL that pgrx does not cover, or covers too loosely. All of
//! the extension's `unsafe` is here.
//!
//! Two rules hold throughout. A backend has one thread, so PostgreSQL's globals are ours to read
//! and set. A [`Value`] lives in the memory of the SQL call that made it and is only handed, within
//! that call, to code that expects its type.

pub mod call;
pub mod catalog;
pub mod catch;
pub mod clock;
mod give_way;
pub mod lookup;
pub mod own_table;
pub mod sleep;
pub mod spelling;
pub mod spi;
pub mod table;
pub mod types;
pub mod value;
pub mod watchdog;

pub use pgrx::pg_sys::Oid;
pub use value::Value;

use std::ffi::{CStr, CString, c_char};

pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
}

/// A name for SQL, in quotes only if it needs them.
pub fn identifier(name: &str) -> String {
    let name = c_string(name);
    // SAFETY: takes a terminated string and gives one, which may be the same and is copied while that lives.
    unsafe { owned(pgrx::pg_sys::quote_identifier(name.as_ptr())) }.unwrap_or_default()
}

/// PostgreSQL's strings end at the first NUL, so one in `text` is spelled U+FFFD.
fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_else(|_| c_string(&text.replace('\0', "\u{FFFD}")))
}

/// # Safety
/// `text` must be null or point to a NUL-terminated string.
unsafe fn owned(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// Gives one of PostgreSQL's globals another value until dropped.
struct Override<T: Copy> {
    global: *mut T,
    previous: T,
}

impl<T: Copy> Override<T> {
    /// # Safety
    /// `global` must point to a static for which `value` is valid.
    unsafe fn new(global: *mut T, value: T) -> Self {
        // SAFETY: the caller's promise.
        Self { global, previous: unsafe { global.replace(value) } }
    }
}

impl<T: Copy> Drop for Override<T> {
    fn drop(&mut self) {
        // SAFETY: the static is still there, and held this value before.
        unsafe { self.global.write(self.previous) }
    }
}
