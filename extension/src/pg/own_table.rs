//! Single rows of our own tables, read and written as logical replication does it: with their indexes, constraints and
//! triggers, and with no statement.
//!
//! Setting up a statement costs more than such a row does. With kept statements instead, a page's fixed cost misses the
//! bound of `scripts/bench pages` (0.48 of 0.2.0's, against a third), and `emit` takes over a fifth longer.

use std::cell::{Cell, OnceCell};
use std::ffi::{CStr, c_int};
use std::ops::Range;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, TM_Result};

use super::catch::{guarded, snapshot_is_fixed};
use super::convert::{Named, ToSql};
use super::error::{Error, raise};
use super::row::{Row, kept_shape};
use super::shape::Shape;
use super::value::BaseType;
use super::{Memory, Oid, memory, roles};

thread_local! {
    /// It changes only if the extension is made anew, and then nothing is found in the old one.
    static SCHEMA: Cell<Oid> = const { Cell::new(Oid::INVALID) };
}

/// A relation in the extension's schema. An older schema may lack it.
pub fn find(name: &CStr) -> Option<Oid> {
    // SAFETY: a catalog lookup of a terminated name.
    let look_up =
        || Some(unsafe { pg_sys::get_relname_relid(name.as_ptr(), SCHEMA.get()) }).filter(|&oid| oid != Oid::INVALID);
    look_up().or_else(|| {
        // SAFETY: the same.
        SCHEMA.set(unsafe { pg_sys::get_namespace_oid(c"intake".as_ptr(), false) });
        look_up()
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Read = pg_sys::AccessShareLock as isize,
    Write = pg_sys::RowExclusiveLock as isize,
}

#[derive(Clone, Copy)]
pub enum IfLocked {
    Wait = pg_sys::LockWaitPolicy::LockWaitBlock as isize,
    Skip = pg_sys::LockWaitPolicy::LockWaitSkip as isize,
}

/// A column of an index, a B-tree's strategy, and a value.
type Condition<'a> = (usize, u32, &'a dyn ToSql);

pub struct OwnTable<'m> {
    relation: pg_sys::Relation,
    snapshot: OnceCell<pg_sys::Snapshot>,
    memory: &'m Memory,
}

/// `work` sees what a new statement would. No privilege is checked, so it must be running as the extension's owner.
pub fn open<T>(name: &CStr, purpose: Purpose, work: impl FnOnce(&OwnTable) -> T) -> T {
    roles::invoker().unwrap_or_else(|error| raise(error));
    // SAFETY: opening the InvalidOid raises an error. After any error the cleanup closes what is open.
    memory::scratch(|memory| unsafe {
        if purpose == Purpose::Write {
            pg_sys::PreventCommandIfReadOnly(c"INSERT or UPDATE".as_ptr());
        }
        let relation = pg_sys::table_open(find(name).unwrap_or_default(), purpose as c_int);
        assert_eq!((*(*relation).rd_rel).relam, pg_sys::HEAP_TABLE_AM_OID);
        let table = OwnTable { relation, snapshot: OnceCell::new(), memory };
        let result = work(&table);
        pg_sys::UnregisterSnapshot(table.snapshot.into_inner().unwrap_or_default());
        pg_sys::table_close(relation, pg_sys::NoLock as c_int);
        result
    })
}

/// What `read` makes of the last row whose first columns in the index are `key`.
pub fn read<T>(name: &CStr, index: &CStr, key: &[&dyn ToSql], read: impl FnOnce(&Row) -> T) -> Option<T> {
    open(name, Purpose::Read, |table| table.rows(index, key, 1).first().map(read))
}

impl<'m> OwnTable<'m> {
    /// It is taken late, since an insert needs none.
    fn snapshot(&self) -> pg_sys::Snapshot {
        // SAFETY: a transaction is in progress, and `open` unregisters it.
        *self.snapshot.get_or_init(|| unsafe {
            pg_sys::CommandCounterIncrement();
            pg_sys::RegisterSnapshot(pg_sys::GetTransactionSnapshot())
        })
    }

    /// The rows whose first columns in the index are `key`, last first. An old snapshot, such as pg_dump's, keeps every
    /// version of a row, and so the newest is met before them.
    pub fn rows(&self, index: &CStr, key: &[&dyn ToSql], most: usize) -> Vec<Row<'m>> {
        let equal = key.iter().enumerate().map(|(part, &value)| (part, pg_sys::BTEqualStrategyNumber, value));
        self.scan(index, &Vec::from_iter(equal), self.snapshot(), most)
    }

    /// Whether a row has a key in this range, be it committed or still in progress.
    pub fn may_have(&self, index: &CStr, keys: Range<i64>) -> bool {
        let mut dirty =
            pg_sys::SnapshotData { snapshot_type: pg_sys::SnapshotType::SNAPSHOT_DIRTY, ..Default::default() };
        let bounds = [
            (0, pg_sys::BTGreaterEqualStrategyNumber, &keys.start as _),
            (0, pg_sys::BTLessStrategyNumber, &keys.end as _),
        ];
        !self.scan(index, &bounds, &mut dirty, 1).is_empty()
    }

    fn scan(&self, index: &CStr, key: &[Condition], snapshot: pg_sys::Snapshot, most: usize) -> Vec<Row<'m>> {
        // SAFETY: the index is checked to be this table's, and to have the columns. Each value has its column's type.
        unsafe {
            let index = pg_sys::index_open(find(index).unwrap_or_default(), pg_sys::AccessShareLock as c_int);
            let described = &*(*index).rd_index;
            assert!(described.indrelid == (*self.relation).rd_id);
            let condition = |&(part, strategy, value): &Condition| {
                assert!(part < described.indnkeyatts as usize);
                let (family, kind) = (*(*index).rd_opfamily.add(part), *(*index).rd_opcintype.add(part));
                let function = pg_sys::get_opcode(pg_sys::get_opfamily_member(family, kind, kind, strategy as i16));
                let (base, mut condition) = (BaseType::of(kind), pg_sys::ScanKeyData::default());
                let value = value.to_sql(self.memory, base).expect("a key is not null").of(base);
                let column = *described.indkey.values.as_ptr().add(part);
                pg_sys::ScanKeyInit(&mut condition, column, strategy as u16, function, value);
                pg_sys::ScanKeyData { sk_collation: *(*index).rd_indcollation.add(part), ..condition }
            };
            let mut conditions = Vec::from_iter(key.iter().map(condition));
            let scan = pg_sys::systable_beginscan_ordered(
                self.relation,
                index,
                snapshot,
                key.len() as c_int,
                conditions.as_mut_ptr(),
            );
            let next = || pg_sys::systable_getnext_ordered(scan, pg_sys::ScanDirection::BackwardScanDirection).as_mut();
            let rows = std::iter::from_fn(next).take(most).map(|tuple| self.row(tuple)).collect();
            pg_sys::systable_endscan_ordered(scan);
            pg_sys::index_close(index, pg_sys::NoLock as c_int);
            rows
        }
    }

    /// # Safety
    /// The tuple must be this table's.
    unsafe fn row(&self, tuple: pg_sys::HeapTuple) -> Row<'m> {
        // SAFETY: the caller's promise. The copy is made in our memory.
        unsafe { Row::of_tuple(self.memory.within(|| pg_sys::heap_copytuple(tuple)), self.shape(), self.memory) }
    }

    fn shape(&self) -> &'static Shape<'static> {
        // SAFETY: the table is open.
        kept_shape(unsafe { (*(*self.relation).rd_rel).reltype }, -1)
    }

    /// As `FOR NO KEY UPDATE`: gives the row as it is once it is locked, or `None` if it has gone or is skipped.
    pub fn lock(&self, row: &Row, if_locked: IfLocked) -> Option<Row<'m>> {
        assert!(std::ptr::eq(row.shape, self.shape()));
        // SAFETY: the table is an open heap, and the row is one of its own. The slot has a tuple if the lock was taken.
        unsafe {
            let (slot, mut place) = (pg_sys::table_slot_create(self.relation, null_mut()), row.place);
            let snapshot = self.snapshot();
            let flags = if snapshot_is_fixed() { 0 } else { pg_sys::TUPLE_LOCK_FLAG_FIND_LAST_VERSION as u8 };
            let (mode, command) = (pg_sys::LockTupleMode::LockTupleNoKeyExclusive, pg_sys::GetCurrentCommandId(true));
            let (lock, failure) = ((*(*self.relation).rd_tableam).tuple_lock?, &mut pg_sys::TM_FailureData::default());
            let result = guarded(|| {
                lock(self.relation, &mut place, snapshot, slot, command, mode, if_locked as _, flags, failure)
            });
            if snapshot_is_fixed() && matches!(result, TM_Result::TM_Updated | TM_Result::TM_Deleted) {
                raise(Error::concurrent_update());
            }
            let locked =
                (result == TM_Result::TM_Ok).then(|| self.row(pg_sys::ExecFetchSlotHeapTuple(slot, false, null_mut())));
            pg_sys::ExecDropSingleTupleTableSlot(slot);
            locked
        }
    }

    /// The columns that are not given are NULL.
    pub fn insert(&self, values: &Named) {
        self.write(None, values);
    }

    /// `locked` must come from `lock`.
    pub fn update(&self, locked: &Row, values: &Named) {
        assert!(std::ptr::eq(locked.shape, self.shape()));
        self.write(Some(locked), values);
    }

    fn write(&self, old: Option<&Row>, values: &Named) {
        let shape = self.shape();
        // SAFETY: what an apply worker does for a row. Each slot has the table's columns, and each value its column's type.
        unsafe {
            let (state, mut target) = (
                pg_sys::CreateExecutorState(),
                pg_sys::ResultRelInfo { type_: pg_sys::NodeTag::T_ResultRelInfo, ..Default::default() },
            );
            (*state).es_output_cid = pg_sys::GetCurrentCommandId(true);
            pg_sys::InitResultRelInfo(&mut target, self.relation, 0, null_mut(), 0);
            pg_sys::ExecOpenIndices(&mut target, false);
            let slot = || {
                let slot = pg_sys::ExecInitExtraTupleSlot(state, shape.descriptor, &raw const pg_sys::TTSOpsVirtual);
                for column in 0..shape.types.len() {
                    *(*slot).tts_values.add(column) = old.map_or(Datum::null(), |old| old.datums[column]);
                    *(*slot).tts_isnull.add(column) = old.is_none_or(|old| old.nulls[column]);
                }
                pg_sys::ExecStoreVirtualTuple(slot)
            };
            let new = slot();
            for (name, value) in values {
                let column = shape.named(name);
                let datum = value.to_sql(self.memory, column.base).map(|value| value.of(column.base));
                *(*new).tts_values.add(column.index) = datum.unwrap_or(Datum::null());
                *(*new).tts_isnull.add(column.index) = datum.is_none();
            }
            pg_sys::AfterTriggerBeginQuery();
            match old {
                None => pg_sys::ExecSimpleRelationInsert(&mut target, state, new),
                Some(old) => {
                    let (found, rechecks) = (slot(), &mut pg_sys::EPQState::default());
                    ((*found).tts_tid, (*state).es_snapshot) = (old.place, self.snapshot());
                    pg_sys::ExecSimpleRelationUpdate(&mut target, state, rechecks, found, new);
                }
            }
            pg_sys::AfterTriggerEndQuery(state);
            pg_sys::ExecCloseIndices(&mut target);
            pg_sys::ExecCloseResultRelations(state);
            pg_sys::ExecResetTupleTable((*state).es_tupleTable, false);
            pg_sys::FreeExecutorState(state);
        }
    }
}
