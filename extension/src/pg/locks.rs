//! The server's table of locks, without a row being made for each.

use pgrx::pg_sys;

use super::memory;

pub struct Lock {
    pub pid: i32,
    pub is_held: bool,
    pub is_awaited: bool,
    pub advisory: Option<Advisory>,
}

pub struct Advisory {
    /// Two keys of 32 bits stand as its two halves.
    pub key: i64,
    pub is_pair: bool,
    pub is_in_this_database: bool,
}

pub fn each(mut see: impl FnMut(Lock)) {
    // SAFETY: the server gives a copy with as many elements as it says, in the scratch memory.
    memory::scratch(|_| unsafe {
        let copy = &*pg_sys::GetLockStatusData();
        for lock in std::slice::from_raw_parts(copy.locks, copy.nelements as usize) {
            let tag = &lock.locktag;
            let advisory = (u32::from(tag.locktag_type) == pg_sys::LockTagType::LOCKTAG_ADVISORY).then(|| Advisory {
                key: (i64::from(tag.locktag_field2) << 32) | i64::from(tag.locktag_field3),
                is_pair: tag.locktag_field4 == 2,
                is_in_this_database: tag.locktag_field1 == pg_sys::MyDatabaseId.to_u32(),
            });
            see(Lock { pid: lock.pid, is_held: lock.holdMask != 0, is_awaited: lock.waitLockMode != 0, advisory });
        }
    })
}
