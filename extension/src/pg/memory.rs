//! Memory contexts.

use pgrx::pg_sys;

use super::raw::Override;

/// A memory context that is neither reset nor deleted while it is borrowed.
pub struct Memory(pub(super) pg_sys::MemoryContext);

/// Gives `work` memory that is freed when it returns, with whatever else PostgreSQL has allocated for it.
pub fn scratch<T>(work: impl FnOnce(&Memory) -> T) -> T {
    // SAFETY: the context is a child of the subtransaction's, so the rollback after an error frees it.
    unsafe {
        let memory = Memory(pg_sys::AllocSetContextCreateInternal(
            pg_sys::CurTransactionContext,
            c"pg_intake scratch".as_ptr(),
            pg_sys::ALLOCSET_DEFAULT_MINSIZE as usize,
            pg_sys::ALLOCSET_DEFAULT_INITSIZE as usize,
            pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize,
        ));
        let result = memory.within(|| work(&memory));
        pg_sys::MemoryContextDelete(memory.0);
        result
    }
}

impl Memory {
    /// # Safety
    /// The current context must outlive the result.
    pub(super) unsafe fn current() -> Self {
        // SAFETY: a plain read of a global.
        Self(unsafe { pg_sys::CurrentMemoryContext })
    }

    /// Has PostgreSQL allocate here.
    pub(super) fn within<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context is alive.
        let _current = unsafe { Override::new(&raw mut pg_sys::CurrentMemoryContext, self.0) };
        work()
    }
}
