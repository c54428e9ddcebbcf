//! Lets other backends take the core at once from one that collects, also where it reaches no safe point.
//!
//! Since Linux 6.12, a process that wakes goes ahead of one with a longer time slice. The slice does not change a
//! process's share of the core, so unlike a lower priority it cannot starve a page that holds locks.

use std::cell::Cell;

thread_local! {
    /// The slice to go back to, in nanoseconds, while it is lengthened. It is 0 where Linux shows none.
    static USUAL: Cell<Option<u64>> = const { Cell::new(None) };
}

pub fn set_long(is_long: bool) {
    match (is_long, USUAL.get()) {
        (true, None) => USUAL.set(Some(change(|usual| usual * 2).unwrap_or(0))),
        (false, Some(usual)) => {
            change(|_| usual);
            USUAL.set(None);
        }
        _ => {}
    }
}

/// Gives the slice that it replaced.
fn change(new: impl FnOnce(u64) -> u64) -> Option<u64> {
    if may_be_filtered() {
        return None;
    }
    // SAFETY: the struct holds only numbers, and both calls stay within the size that they are given.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let size = size_of_val(&attributes);
        let is_read = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0;
        if !is_read || attributes.sched_policy != libc::SCHED_OTHER as u32 {
            return None;
        }
        let old = attributes.sched_runtime;
        attributes.sched_runtime = new(old);
        (libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) == 0).then_some(old)
    }
}

/// A filter such as systemd's `SystemCallFilter=~@resources` kills the process that makes the call, and a process
/// cannot read what its filter allows.
fn may_be_filtered() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    !status.lines().any(|line| line == "Seccomp:\t0")
}
