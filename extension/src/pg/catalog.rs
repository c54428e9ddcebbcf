//! Tells whether something that was read from the catalog still holds.

use std::cell::Cell;
use std::ffi::c_int;

use pgrx::pg_sys::SysCacheIdentifier::{COLLOID, NAMESPACEOID, OPEROID, TYPEOID};
use pgrx::pg_sys::{self, Datum};

use super::Oid;

thread_local! {
    /// Zero until the callbacks are registered.
    static VERSION: Cell<u64> = const { Cell::new(0) };
}

extern "C-unwind" fn relation_changed(_: Datum, _: Oid) {
    VERSION.set(VERSION.get() + 1);
}

extern "C-unwind" fn object_changed(_: Datum, _: c_int, _: u32) {
    VERSION.set(VERSION.get() + 1);
}

/// Changes whenever this backend hears of a change to any relation, schema, type, operator or collation.
pub fn version() -> u64 {
    if VERSION.get() == 0 {
        // SAFETY: the callbacks cannot fail, and a library is never unloaded.
        unsafe {
            pg_sys::CacheRegisterRelcacheCallback(Some(relation_changed), Datum::null());
            for cache in [COLLOID, NAMESPACEOID, OPEROID, TYPEOID] {
                pg_sys::CacheRegisterSyscacheCallback(cache as _, Some(object_changed), Datum::null());
            }
        }
        VERSION.set(1);
    }
    VERSION.get()
}
