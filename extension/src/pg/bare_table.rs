//! Locks and writes the rows of a user's table with no statement, as `COPY` and logical replication do.
//!
//! That is only for a bare table: one on which a statement would do nothing but check constraints and keep indexes.

use std::ffi::c_int;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, EState, ResultRelInfo, TM_Result, TupleTableSlot};

use super::catch::{guarded, snapshot_is_fixed};
use super::error::{Error, raise};
use super::roles::{self, Privilege};
use super::table::Table;
use super::value::Address;
use super::{Value, memory, safe_point};

unsafe extern "C-unwind" {
    fn ExecConstraints(target: *mut ResultRelInfo, row: *mut TupleTableSlot, state: *mut EState);
    fn ExecInsertIndexTuples(
        target: *mut ResultRelInfo,
        row: *mut TupleTableSlot,
        state: *mut EState,
        is_update: bool,
        allows_duplicates: bool,
        has_conflict: *mut bool,
        arbiters: *mut pg_sys::List,
        #[cfg(not(feature = "pg15"))] only_summarizing: bool,
    ) -> *mut pg_sys::List;
    fn ExecSimpleRelationUpdate(
        target: *mut ResultRelInfo,
        state: *mut EState,
        rechecks: *mut pg_sys::EPQState,
        old: *mut TupleTableSlot,
        new: *mut TupleTableSlot,
    );
}

/// Nothing else gets the core while these are put into the heap.
const ROWS_AT_ONCE: usize = 64;
const BYTES_AT_ONCE: usize = 32 << 10;

pub struct BareTable<'t>(&'t Table<'t>);

/// An executor's state for one table.
struct Writing {
    state: *mut EState,
    target: *mut ResultRelInfo,
}

impl<'t> BareTable<'t> {
    /// `None` where only a statement will do, or would raise the right error.
    pub fn of(table: &'t Table<'t>, privilege: Privilege) -> Option<Self> {
        // SAFETY: the table is open. The lock keeps out whatever would make it less bare, and brings its entry up to date.
        let is_bare = unsafe {
            // An extension that audits statements has that hook.
            let is_watched = (&raw const pg_sys::ExecutorCheckPerms_hook).read().is_some();
            let may_write = !pg_sys::XactReadOnly && !pg_sys::IsInParallelMode() && !is_watched;
            if !(may_write && table.is_plain && roles::has(privilege, table.oid) && table.may_be_read()) {
                return None;
            }
            pg_sys::LockRelationOid(table.oid, pg_sys::RowExclusiveLock as c_int);
            let (relation, class) = (&*table.relation, &*(*table.relation).rd_rel);
            class.relam == pg_sys::HEAP_TABLE_AM_OID
                && table.oid.to_u32() >= pg_sys::FirstNormalObjectId
                && !(class.relispartition || class.relrowsecurity)
                && relation.trigdesc.is_null()
                && relation.rd_rules.is_null()
        };
        (is_bare && !table.shape.attributes.iter().any(|it| it.is_generated && table.is_computed(it)))
            .then_some(Self(table))
    }

    /// Under the snapshot that a new statement would take. After an error, the rollback frees everything.
    fn writing<T>(&self, work: impl FnOnce(&Writing) -> T) -> T {
        // SAFETY: the steps of a statement's start and end, on an open table that is locked for writing.
        memory::scratch(|_| unsafe {
            pg_sys::CommandCounterIncrement();
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
            let state = pg_sys::CreateExecutorState();
            ((*state).es_output_cid, (*state).es_snapshot) =
                (pg_sys::GetCurrentCommandId(true), pg_sys::GetActiveSnapshot());
            pg_sys::MakePerTupleExprContext(state);
            let mut target = ResultRelInfo { type_: pg_sys::NodeTag::T_ResultRelInfo, ..Default::default() };
            pg_sys::InitResultRelInfo(&mut target, self.0.relation, 0, null_mut(), 0);
            pg_sys::ExecOpenIndices(&mut target, false);
            let result = work(&Writing { state, target: &mut target });
            pg_sys::ExecCloseIndices(&mut target);
            pg_sys::ExecResetTupleTable((*state).es_tupleTable, false);
            pg_sys::FreeExecutorState(state);
            pg_sys::PopActiveSnapshot();
            pg_sys::CommandCounterIncrement();
            result
        })
    }

    /// As `FOR UPDATE`, or `FOR NO KEY UPDATE`. Says for each whether it is still its row's latest version.
    pub fn lock(&self, rows: impl Iterator<Item = Address>, is_strong: bool, waits: bool) -> Vec<bool> {
        use pg_sys::LockTupleMode::{LockTupleExclusive, LockTupleNoKeyExclusive};
        use pg_sys::LockWaitPolicy::{LockWaitBlock, LockWaitError};
        let mode = if is_strong { LockTupleExclusive } else { LockTupleNoKeyExclusive };
        let (relation, policy) = (self.0.relation, if waits { LockWaitBlock } else { LockWaitError });
        // SAFETY: a heap can lock. Each row was seen during the caller's statement, whose snapshot keeps it in its place.
        self.writing(|writing| unsafe {
            let (slot, state) = (writing.slot(), &*writing.state);
            let lock = (*(*relation).rd_tableam).tuple_lock.expect("required of an access method");
            let lock_one = |address: Address| {
                safe_point();
                let (place, failure) = (&mut address.pointer(), &mut pg_sys::TM_FailureData::default());
                let result = guarded(|| {
                    lock(relation, place, state.es_snapshot, slot, state.es_output_cid, mode, policy, 0, failure)
                });
                if snapshot_is_fixed() && matches!(result, TM_Result::TM_Updated | TM_Result::TM_Deleted) {
                    raise(Error::concurrent_update());
                }
                result == TM_Result::TM_Ok
            };
            rows.map(lock_one).collect()
        })
    }

    /// Gives each row, which this transaction has locked, new values for some attributes.
    pub fn update<'v, V>(&self, changes: impl Iterator<Item = (Address, V)>)
    where
        V: Iterator<Item = (usize, Option<Value<'v>>)>,
    {
        let (relation, types) = (self.0.relation, &self.0.shape.types);
        // SAFETY: both slots have the table's attributes. The old row stays pinned until the new one is written.
        self.writing(|writing @ &Writing { state, target }| unsafe {
            let (old, new, rechecks) = (writing.slot(), writing.slot(), &mut pg_sys::EPQState::default());
            let fetch = (*(*relation).rd_tableam).tuple_fetch_row_version.expect("required of an access method");
            for (address, values) in changes {
                safe_point();
                let place = &mut address.pointer();
                assert!(guarded(|| fetch(relation, place, (*state).es_snapshot, old)), "a locked row is there");
                pg_sys::slot_getsomeattrs_int(old, types.len() as c_int);
                clear(new);
                for (index, base) in types.iter().enumerate() {
                    *(*new).tts_values.add(index) = *(*old).tts_values.add(index);
                    *(*new).tts_isnull.add(index) = base.is_none() || *(*old).tts_isnull.add(index);
                }
                self.store(new, values);
                guarded(|| ExecSimpleRelationUpdate(target, state, rechecks, old, new));
                writing.free_row_memory();
            }
        })
    }

    /// Each row has a value for each of the `given` attributes, and the others get their defaults. False, with nothing
    /// written, if one of those is a domain, or if a default or a check might look at the rows before it.
    pub fn insert<'v, V>(&self, given: &[usize], rows: impl Iterator<Item = V>) -> bool
    where
        V: Iterator<Item = Option<Value<'v>>>,
    {
        let (relation, shape) = (self.0.relation, &self.0.shape);
        // SAFETY: each slot has the table's attributes, and a default's expression has its column's type.
        self.writing(|writing @ &Writing { state, target }| unsafe {
            if self.has_volatile_check() {
                return false;
            }
            let mut defaults = Vec::new();
            for attribute in shape.attributes.iter().filter(|it| !given.contains(&it.index)) {
                let default = pg_sys::build_column_default(relation, attribute.index as c_int + 1);
                if attribute.oid != attribute.base.oid() || pg_sys::contain_volatile_functions_not_nextval(default) {
                    return false;
                }
                defaults.extend(
                    (!default.is_null()).then(|| (attribute.index, pg_sys::ExecPrepareExpr(default.cast(), state))),
                );
            }
            let (mut slots, mut count, mut bytes) = (Vec::new(), 0, 0);
            for values in rows {
                safe_point();
                slots.extend((count == slots.len()).then(|| writing.slot()));
                let (slot, context) = (slots[count], (*state).es_per_tuple_exprcontext);
                clear(slot);
                (*slot).tts_isnull.write_bytes(1, shape.types.len());
                for &(index, default) in &defaults {
                    let (evaluate, is_null) =
                        ((*default).evalfunc.expect("it is prepared"), (*slot).tts_isnull.add(index));
                    let in_row_memory = memory::Memory((*context).ecxt_per_tuple_memory);
                    *(*slot).tts_values.add(index) =
                        in_row_memory.within(|| guarded(|| evaluate(default, context, is_null)));
                }
                let values = values.inspect(|value| bytes += value.map_or(0, Value::inline_size));
                self.store(slot, given.iter().copied().zip(values));
                if !(*(*relation).rd_att).constr.is_null() {
                    guarded(|| ExecConstraints(target, slot, state));
                }
                count += 1;
                if count == ROWS_AT_ONCE || bytes >= BYTES_AT_ONCE {
                    writing.insert(&mut slots[..count]);
                    (count, bytes) = (0, 0);
                }
            }
            writing.insert(&mut slots[..count]);
            true
        })
    }

    fn has_volatile_check(&self) -> bool {
        // SAFETY: the table is open, and its descriptor has as many checks as it says.
        unsafe {
            let Some(constraints) = (*(*self.0.relation).rd_att).constr.as_ref() else { return false };
            let expression = |at| pg_sys::stringToNode((*constraints.check.add(at)).ccbin).cast();
            (0..constraints.num_check.into()).any(|at: usize| pg_sys::contain_volatile_functions(expression(at)))
        }
    }

    /// # Safety
    /// The slot must be an empty one of this table's, with all other attributes set.
    unsafe fn store<'v>(&self, slot: *mut TupleTableSlot, values: impl Iterator<Item = (usize, Option<Value<'v>>)>) {
        // SAFETY: the caller's promise. Each value is checked to have its attribute's type.
        unsafe {
            for (index, value) in values {
                let base = self.0.shape.types[index].expect("not dropped");
                *(*slot).tts_values.add(index) = value.map_or(Datum::null(), |value| value.of(base));
                *(*slot).tts_isnull.add(index) = value.is_none();
            }
            (*pg_sys::ExecStoreVirtualTuple(slot)).tts_tableOid = self.0.oid;
        }
    }
}

/// # Safety
/// It must be a live slot.
unsafe fn clear(slot: *mut TupleTableSlot) {
    // SAFETY: the caller's promise. It only frees memory and a pin.
    unsafe { (*(*slot).tts_ops).clear.expect("required of a slot")(slot) }
}

impl Writing {
    fn slot(&self) -> *mut TupleTableSlot {
        // SAFETY: the state is live, and drops the slot at its end.
        unsafe { pg_sys::table_slot_create((*self.target).ri_RelationDesc, &raw mut (*self.state).es_tupleTable) }
    }

    fn free_row_memory(&self) {
        // SAFETY: the context was made with the state, and holds only what rows that are written have needed.
        unsafe { pg_sys::MemoryContextReset((*(*self.state).es_per_tuple_exprcontext).ecxt_per_tuple_memory) }
    }

    /// # Safety
    /// Each slot must hold a row of the table that meets its constraints.
    unsafe fn insert(&self, slots: &mut [*mut TupleTableSlot]) {
        let &Self { state, target } = self;
        // SAFETY: the caller's promise. With no trigger, no index is deferred, and so none is left to check again.
        unsafe {
            let (relation, rows, count) = ((*target).ri_RelationDesc, slots.as_mut_ptr(), slots.len() as c_int);
            let insert = (*(*relation).rd_tableam).multi_insert.expect("required of an access method");
            guarded(|| insert(relation, rows, count, (*state).es_output_cid, 0, null_mut()));
            for &mut slot in slots {
                safe_point();
                #[cfg(feature = "pg15")]
                guarded(|| ExecInsertIndexTuples(target, slot, state, false, false, null_mut(), null_mut()));
                #[cfg(not(feature = "pg15"))]
                guarded(|| ExecInsertIndexTuples(target, slot, state, false, false, null_mut(), null_mut(), false));
            }
        }
        self.free_row_memory();
    }
}
