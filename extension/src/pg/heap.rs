//! Keeps the memory of one page of records for the next.
//!
//! glibc returns free memory to the kernel once there is twice as much as the largest block that it has freed. A page
//! exists in several copies, so after each call all of them would go back, and be faulted in again for the next.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::Once;

/// The backend then keeps at most twice this, as it would after any query that needed such a block.
const BLOCK: Layout = Layout::new::<[u8; 4 << 20]>();

/// Frees one large block that was never touched. An allocator that was tuned by hand takes no notice.
pub fn keep_between_calls() {
    static DONE: Once = Once::new();
    // SAFETY: the size is not zero, and the block is freed with the layout that it was allocated with.
    DONE.call_once(|| unsafe {
        let block = black_box(System.alloc(BLOCK));
        if !block.is_null() {
            System.dealloc(block, BLOCK);
        }
    });
}
