//! Lets a lack of memory be an error. Rust ends the process when an allocation fails, and with it every session.
//!
//! So address space is set aside beforehand, and never touched. When an allocation fails, the allocator frees that and
//! tries again, and the next safe point raises the error. What may need more than that grows by `try_reserve`.
//!
//! With the system's allocator alone, `a_lack_of_memory_is_an_error_wherever_it_strikes` crashes the server.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::Relaxed};

use super::error::{Error, raise};

/// Enough for a small step, and for the error itself.
const STANDING_BYTES: usize = 2 << 20;

static STANDING: Block = Block::empty();
static FOR_THIS_CALL: Block = Block::empty();
static IS_SPENT: AtomicBool = AtomicBool::new(false);

struct Block {
    start: AtomicPtr<u8>,
    size: AtomicUsize,
}

impl Block {
    const fn empty() -> Self {
        Self { start: AtomicPtr::new(null_mut()), size: AtomicUsize::new(0) }
    }

    /// False if there is no room, and then it is empty.
    fn resize(&self, size: usize) -> bool {
        if size == self.size.load(Relaxed) {
            return true;
        }
        let (old_start, old_size) = (self.start.swap(null_mut(), Relaxed), self.size.swap(0, Relaxed));
        if !old_start.is_null() {
            // SAFETY: it was allocated below, with this layout.
            unsafe { System.dealloc(old_start, Layout::from_size_align_unchecked(old_size, 1)) };
        }
        let Some(layout) = Layout::array::<u8>(size).ok().filter(|_| size > 0) else { return size == 0 };
        // SAFETY: the size is not zero.
        let start = unsafe { System.alloc(layout) };
        self.start.store(start, Relaxed);
        self.size.store(if start.is_null() { 0 } else { size }, Relaxed);
        !start.is_null()
    }
}

/// Frees what was set aside.
pub(super) fn spend() {
    IS_SPENT.store(true, Relaxed);
    STANDING.resize(0);
    FOR_THIS_CALL.resize(0);
}

pub fn check() {
    if IS_SPENT.load(Relaxed) {
        raise(Error::out_of_memory());
    }
}

/// Sets aside what a coming step can need at the most, until the SQL call returns.
pub fn add(bytes: usize) {
    check();
    if bytes > STANDING_BYTES / 4 && !FOR_THIS_CALL.resize(FOR_THIS_CALL.size.load(Relaxed).saturating_add(bytes)) {
        spend();
        check();
    }
}

/// Runs an SQL call, or a step whose memory is free again after it.
pub fn during<T>(call: impl FnOnce() -> T) -> T {
    struct Restore(usize);
    impl Drop for Restore {
        fn drop(&mut self) {
            FOR_THIS_CALL.resize(self.0.min(FOR_THIS_CALL.size.load(Relaxed)));
        }
    }
    IS_SPENT.store(!STANDING.resize(STANDING_BYTES), Relaxed);
    check();
    let _restore = Restore(FOR_THIS_CALL.size.load(Relaxed));
    call()
}

fn retried(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let start = allocate();
    if !start.is_null() {
        return start;
    }
    spend();
    allocate()
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: each call goes to the system's allocator as it came. A failed one changes nothing, so it can be repeated.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        retried(|| unsafe { System.alloc(layout) })
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        retried(|| unsafe { System.realloc(start, layout, size) })
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}
