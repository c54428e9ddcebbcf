//! Safe faces for the parts of PostgreSQL that pgrx does not cover, or covers too loosely. All of the extension's
//! `unsafe` is here.
//!
//! A backend has one thread, so PostgreSQL's globals are ours to read and set. A [`Value`] knows its type and borrows
//! the memory that holds it, and whatever takes one checks that type. A wrong one is an error, never a misread.

pub mod call;
pub mod catch;
pub mod clock;
pub mod function;
pub mod give_way;
pub mod heap;
pub mod index;
pub mod locks;
pub mod lookup;
pub mod memory;
pub mod names;
pub mod own_table;
pub mod reserve;
pub mod roles;
mod row_hook;
pub mod settings;
pub mod sleep;
pub mod spelling;
pub mod spi;
pub mod table;
mod time_slice;
pub mod types;
pub mod value;
pub mod watchdog;

pub use memory::Memory;
pub use pgrx::pg_sys::Oid;
pub use value::Value;

use std::ffi::{CStr, CString, c_char};

/// To be called between two records. Here the work may be cancelled, run out of memory, or give way to others.
pub fn safe_point() {
    watchdog::between_records();
    reserve::check();
    pgrx::check_for_interrupts!();
}

/// To be called by a recursion whose depth the user decides.
pub fn check_stack_depth() {
    // SAFETY: it only compares addresses, and raises an error.
    unsafe { pgrx::pg_sys::check_stack_depth() }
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
    /// `global` must outlive the result, and `value` be valid for it.
    unsafe fn new(global: *mut T, value: T) -> Self {
        // SAFETY: the caller's promise.
        Self { global, previous: unsafe { global.replace(value) } }
    }
}

impl<T: Copy> Drop for Override<T> {
    fn drop(&mut self) {
        // SAFETY: the global is still there, and held this value before.
        unsafe { self.global.write(self.previous) }
    }
}
