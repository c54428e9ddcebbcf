//! Hides a table's other indexes from the planner. On a small table they all look equally cheap,
//! and one that matches only part of the key would be read whole for every record.

use std::cell::Cell;
use std::ptr::null_mut;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, ffi::pg_guard_ffi_boundary};

use crate::pg::{Oid, Override};

unsafe extern "C-unwind" {
    fn get_partition_ancestors(relation: Oid) -> *mut pg_sys::List;
}

thread_local! {
    /// The index, and the hook that ours stands in front of.
    static WANTED: Cell<(Oid, pg_sys::get_relation_info_hook_type)> = const { Cell::new((Oid::INVALID, None)) };
}

#[pg_guard]
unsafe extern "C-unwind" fn hide_others(
    root: *mut pg_sys::PlannerInfo,
    table: Oid,
    is_parent: bool,
    relation: *mut pg_sys::RelOptInfo,
) {
    let (wanted, next_hook) = WANTED.get();
    // SAFETY: the planner's own arguments; a relation's index list holds IndexOptInfos.
    unsafe {
        if let Some(hook) = next_hook {
            pg_guard_ffi_boundary(|| hook(root, table, is_parent, relation));
        }
        let indexes = (*relation).indexlist;
        for place in 0..indexes.as_ref().map_or(0, |list| list.length as usize) {
            let index = (*(*indexes).elements.add(place)).ptr_value;
            let oid = (*index.cast::<pg_sys::IndexOptInfo>()).indexoid;
            if oid == wanted || pg_sys::list_member_oid(pg_guard_ffi_boundary(|| get_partition_ancestors(oid)), wanted)
            {
                (*relation).indexlist = pg_sys::lappend(null_mut(), index);
            }
        }
    }
}

/// While `plan` runs, a table that has `index`, or a partition of it, seems to have no other.
pub fn with_only<T>(index: Oid, plan: impl FnOnce() -> T) -> T {
    // SAFETY: the hook has the planner's signature, and the earlier one is put back on any exit.
    let hook = unsafe { Override::new(&raw mut pg_sys::get_relation_info_hook, Some(hide_others)) };
    // A function that the planner evaluates could bring us here again, behind our own hook.
    let is_nested = hook.previous.is_some_and(|previous| previous as usize == hide_others as *const () as usize);
    WANTED.set((index, if is_nested { WANTED.get().1 } else { hook.previous }));
    plan()
}
