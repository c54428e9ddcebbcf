//! Taking numbers from a sequence, and knowing that none is on its way into a row.

use std::ffi::c_int;

use pgrx::pg_sys;

use super::Oid;
use super::catch::guarded;

unsafe extern "C-unwind" {
    fn nextval_internal(sequence: Oid, check_permissions: bool) -> i64;
}

pub fn next_value(sequence: Oid) -> i64 {
    // SAFETY: it raises an error for what is no sequence.
    unsafe { guarded(|| nextval_internal(sequence, false)) }
}

/// A lock on a relation, which many can share for a moment at little cost.
pub struct Gate(pub Oid);

impl Gate {
    /// After an error, the rollback lets go of it.
    pub fn pass<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: any OID can be locked.
        unsafe { pg_sys::LockRelationOid(self.0, pg_sys::RowShareLock as c_int) };
        let result = work();
        // SAFETY: it is held.
        unsafe { pg_sys::UnlockRelationOid(self.0, pg_sys::RowShareLock as c_int) };
        result
    }

    /// Whether no other session is passing it. This waits for nobody.
    pub fn is_clear(&self) -> bool {
        // SAFETY: any OID can be locked, and it is unlocked only if it was.
        unsafe {
            let is_clear = pg_sys::ConditionalLockRelationOid(self.0, pg_sys::ExclusiveLock as c_int);
            if is_clear {
                pg_sys::UnlockRelationOid(self.0, pg_sys::ExclusiveLock as c_int);
            }
            is_clear
        }
    }
}
