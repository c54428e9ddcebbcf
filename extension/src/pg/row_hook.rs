//! Makes a safe point of each row that a statement reads or writes for a call of ours, those of triggers included.
//!
//! These functions own nothing, so PostgreSQL's errors may jump over them.

use std::ffi::c_int;
use std::sync::OnceLock;

use pgrx::pg_sys::{self, Instrumentation, PlanState, QueryDesc, TupleTableSlot};

use super::watchdog;

unsafe extern "C-unwind" {
    fn standard_ExecutorStart(query: *mut QueryDesc, flags: c_int);
    fn InstrStartNode(instrument: *mut Instrumentation);
    fn InstrStopNode(instrument: *mut Instrumentation, rows: f64);
}

static NEXT_HOOK: OnceLock<pg_sys::ExecutorStart_hook_type> = OnceLock::new();

/// The hook is never removed, since a library that is loaded later may have chained its own hook to it.
pub fn install() {
    // SAFETY: the hook has the executor's signature.
    NEXT_HOOK.get_or_init(|| unsafe { (&raw mut pg_sys::ExecutorStart_hook).replace(Some(start)) });
}

unsafe extern "C-unwind" fn start(query: *mut QueryDesc, flags: c_int) {
    // SAFETY: the executor's own arguments. A node is wrapped the way EXPLAIN ANALYZE does it.
    unsafe {
        NEXT_HOOK.get().copied().flatten().unwrap_or(standard_ExecutorStart)(query, flags);
        let mut node = (*query).planstate;
        if pgrx::is_a(node.cast(), pg_sys::NodeTag::T_ModifyTableState) {
            node = (*node).lefttree;
        }
        if watchdog::is_at_work() && !node.is_null() {
            (*node).ExecProcNode = Some(next_row);
        }
    }
}

unsafe extern "C-unwind" fn next_row(node: *mut PlanState) -> *mut TupleTableSlot {
    watchdog::between_records();
    // SAFETY: every node that is ready to run has its own function here. This stands in for the wrapper by which
    // auto_explain and the like measure a node, so it does what that would.
    unsafe {
        let instrument = (*node).instrument;
        if !instrument.is_null() {
            InstrStartNode(instrument);
        }
        let row = (*node).ExecProcNodeReal.unwrap_unchecked()(node);
        if !instrument.is_null() {
            let is_row = !row.is_null() && u32::from((*row).tts_flags) & pg_sys::TTS_FLAG_EMPTY == 0;
            InstrStopNode(instrument, f64::from(u8::from(is_row)));
        }
        row
    }
}
