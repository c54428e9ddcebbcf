//! Asks Linux to let other processes go first.

const LONGEST_SLICE_NS: u64 = 100_000_000;

/// From Linux 6.12, a process that wakes takes the core at once from one with a longer time slice. The
/// share of the core stays fair, so unlike a lower priority this cannot starve a lock's holder, and
/// needs no privilege to undo. Older kernels ignore it.
pub fn give_way(is_on: bool) {
    // SAFETY: both calls take the address of a local struct of the size that they are told, and change
    // only this process.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let is_read =
            libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of::<libc::sched_attr>(), 0) == 0;
        if is_read && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = if is_on { LONGEST_SLICE_NS } else { 0 };
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
