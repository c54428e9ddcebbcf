//! Hides a table's other indexes from the planner. On a small table they all look equally cheap,
//! and one that matches only part of the key would be read whole for every record.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;

use pgrx::pg_sys;

use crate::pg::Oid;
use crate::pg::raw::Override;

unsafe extern "C-unwind" {
    fn get_partition_ancestors(relation: Oid) -> *mut pg_sys::List;
    fn list_member_oid(list: *const pg_sys::List, oid: Oid) -> bool;
    fn lappend(list: *mut pg_sys::List, element: *mut c_void) -> *mut pg_sys::List;
}

thread_local! {
    static WANTED: Cell<Oid> = const { Cell::new(Oid::INVALID) };
}

static NEXT_HOOK: OnceLock<pg_sys::get_relation_info_hook_type> = OnceLock::new();

/// It owns nothing, so the error of another hook may jump over it.
unsafe extern "C-unwind" fn hide_others(
    root: *mut pg_sys::PlannerInfo,
    table: Oid,
    is_parent: bool,
    relation: *mut pg_sys::RelOptInfo,
) {
    let wanted = WANTED.get();
    // SAFETY: the planner's own arguments; a relation's index list holds IndexOptInfos.
    unsafe {
        if let Some(Some(hook)) = NEXT_HOOK.get() {
            hook(root, table, is_parent, relation);
        }
        let indexes = if wanted == Oid::INVALID { null_mut() } else { (*relation).indexlist };
        for place in 0..indexes.as_ref().map_or(0, |list| list.length as usize) {
            let index = (*(*indexes).elements.add(place)).ptr_value;
            let oid = (*index.cast::<pg_sys::IndexOptInfo>()).indexoid;
            if oid == wanted || list_member_oid(get_partition_ancestors(oid), wanted) {
                (*relation).indexlist = lappend(null_mut(), index);
            }
        }
    }
}

/// While `plan` runs, a table that has `index`, or a partition of it, seems to have no other.
pub fn with_only<T>(index: Oid, plan: impl FnOnce() -> T) -> T {
    // It stays for good, since a library that is loaded later may stand in front of it.
    // SAFETY: the hook has the planner's signature.
    NEXT_HOOK.get_or_init(|| unsafe { (&raw mut pg_sys::get_relation_info_hook).replace(Some(hide_others)) });
    // SAFETY: the cell lives as long as the thread, and takes any OID.
    let _wanted = unsafe { Override::new(WANTED.with(Cell::as_ptr), index) };
    plan()
}
