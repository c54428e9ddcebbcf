//! C strings and globals.

use std::ffi::{CStr, CString, c_char};

/// PostgreSQL's strings end at the first NUL, so one in `text` is spelled U+FFFD.
pub(super) fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_else(|_| c_string(&text.replace('\0', "\u{FFFD}")))
}

/// # Safety
/// `text` must be null or point to a NUL-terminated string.
pub(super) unsafe fn owned(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// Gives one of PostgreSQL's globals another value until dropped.
pub(super) struct Override<T: Copy> {
    global: *mut T,
    previous: T,
}

impl<T: Copy> Override<T> {
    /// # Safety
    /// `global` must outlive the result, and `value` be valid for it.
    pub(super) unsafe fn new(global: *mut T, value: T) -> Self {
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
