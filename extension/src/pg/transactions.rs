//! Which transactions had committed at some time.

use pgrx::pg_sys::{self, TransactionId};

pub struct Horizon {
    /// This one and all later had not.
    next: u32,
    running: Vec<u32>,
}

impl Horizon {
    /// As the present statement sees it.
    pub fn now() -> Self {
        // SAFETY: a statement has a snapshot, each of whose arrays is as long as its count says.
        unsafe {
            let snapshot = &*pg_sys::GetTransactionSnapshot();
            let ids = |array: *mut TransactionId, count| (0..count).map(move |at| u32::from(*array.add(at)));
            let running =
                ids(snapshot.xip, snapshot.xcnt as usize).chain(ids(snapshot.subxip, snapshot.subxcnt as usize));
            let next = if snapshot.suboverflowed { snapshot.xmin } else { snapshot.xmax };
            Self { next: next.into(), running: running.collect() }
        }
    }

    /// Whether a row with this `xmin` may have been committed since. Our own transaction's are no news to us.
    pub fn precedes(&self, xmin: u32) -> bool {
        // SAFETY: these only read counters.
        let (unused, is_ours) = unsafe {
            (pg_sys::ReadNextFullTransactionId().value as u32, pg_sys::TransactionIdIsCurrentTransactionId(xmin.into()))
        };
        !is_ours && (xmin.wrapping_sub(self.next) < unused.wrapping_sub(self.next) || self.running.contains(&xmin))
    }
}
