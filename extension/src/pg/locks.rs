//! Advisory locks, and the server's table of locks without a row being made for each.

use pgrx::pg_sys;

use super::memory;

pub struct Lock {
    pub pid: i32,
    pub is_held: bool,
    pub is_awaited: bool,
    pub advisory: Option<Key>,
    /// Only of an advisory lock.
    pub is_in_this_database: bool,
}

/// The key of an advisory lock in this database.
#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    One(i64),
    Pair(i32, i32),
}

#[derive(Clone, Copy)]
pub enum Mode {
    Shared = pg_sys::ShareLock as isize,
    Exclusive = pg_sys::ExclusiveLock as isize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Session,
    Transaction,
}

impl Key {
    fn tag(self) -> pg_sys::LOCKTAG {
        let (high, low, width) = match self {
            Self::One(key) => ((key >> 32) as u32, key as u32, 1),
            Self::Pair(high, low) => (high as u32, low as u32, 2),
        };
        pg_sys::LOCKTAG {
            locktag_field1: database().to_u32(),
            locktag_field2: high,
            locktag_field3: low,
            locktag_field4: width,
            locktag_type: pg_sys::LockTagType::LOCKTAG_ADVISORY as u8,
            locktag_lockmethodid: pg_sys::USER_LOCKMETHOD as u8,
        }
    }

    /// Says whether it has the lock. It never waits.
    pub fn try_lock(self, mode: Mode, scope: Scope) -> bool {
        // SAFETY: what pg_try_advisory_lock does.
        let result = unsafe { pg_sys::LockAcquire(&self.tag(), mode as _, scope == Scope::Session, true) };
        result != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
    }

    /// Waits for it, and keeps it until the transaction ends.
    pub fn lock(self, mode: Mode) {
        // SAFETY: what pg_advisory_xact_lock does.
        unsafe { pg_sys::LockAcquire(&self.tag(), mode as _, false, false) };
    }

    /// By this session. It raises no error.
    pub(super) fn is_held(self, mode: Mode) -> bool {
        unsafe extern "C" {
            #[cfg(any(feature = "pg15", feature = "pg16"))]
            fn LockHeldByMe(tag: *const pg_sys::LOCKTAG, mode: pg_sys::LOCKMODE) -> bool;
            #[cfg(not(any(feature = "pg15", feature = "pg16")))]
            fn LockHeldByMe(tag: *const pg_sys::LOCKTAG, mode: pg_sys::LOCKMODE, or_stronger: bool) -> bool;
        }
        // SAFETY: a search of the backend's own table.
        unsafe {
            #[cfg(any(feature = "pg15", feature = "pg16"))]
            return LockHeldByMe(&self.tag(), mode as _);
            #[cfg(not(any(feature = "pg15", feature = "pg16")))]
            return LockHeldByMe(&self.tag(), mode as _, false);
        }
    }

    /// For a lock that was taken for the session.
    pub fn unlock(self, mode: Mode) -> bool {
        // SAFETY: what pg_advisory_unlock does.
        unsafe { pg_sys::LockRelease(&self.tag(), mode as _, true) }
    }
}

fn database() -> pg_sys::Oid {
    // SAFETY: a plain read of a global.
    unsafe { pg_sys::MyDatabaseId }
}

pub fn own_pid() -> i32 {
    // SAFETY: a plain read of a global.
    unsafe { pg_sys::MyProcPid }
}

pub fn each(mut see: impl FnMut(Lock)) {
    // SAFETY: the server gives a copy with as many elements as it says, in the scratch memory.
    memory::scratch(|_| unsafe {
        let copy = &*pg_sys::GetLockStatusData();
        for lock in std::slice::from_raw_parts(copy.locks, copy.nelements as usize) {
            let tag = &lock.locktag;
            let (high, low) = (tag.locktag_field2, tag.locktag_field3);
            let key = match tag.locktag_field4 {
                2 => Key::Pair(high as i32, low as i32),
                _ => Key::One((i64::from(high) << 32) | i64::from(low)),
            };
            see(Lock {
                pid: lock.pid,
                is_held: lock.holdMask != 0,
                is_awaited: lock.waitLockMode != 0,
                advisory: (u32::from(tag.locktag_type) == pg_sys::LockTagType::LOCKTAG_ADVISORY).then_some(key),
                is_in_this_database: tag.locktag_field1 == database().to_u32(),
            });
        }
    })
}

/// Has the next look at `pg_stat_activity` see the sessions as they are then.
pub fn forget_activity() {
    // SAFETY: what pg_stat_clear_snapshot does.
    unsafe { pg_sys::pgstat_clear_snapshot() }
}

/// Has whoever sees this transaction's locks see its id too.
pub fn take_transaction_id() {
    // SAFETY: a transaction is in progress.
    unsafe { pg_sys::GetTopTransactionId() };
}
