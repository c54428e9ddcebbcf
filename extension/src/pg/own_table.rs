//! A table of ours, used as PostgreSQL uses its catalogs: with no plan or privilege.

use std::ffi::{CStr, c_int};

use pgrx::pg_sys::{self, Datum};

use super::catch::guarded;
use super::roles::Owner;
use super::shape::Shape;
use super::value::BaseType;
use super::{Memory, Oid, Value};

unsafe extern "C-unwind" {
    fn nextval_internal(sequence: Oid, check_permissions: bool) -> i64;
}

/// A relation in the extension's schema. An older schema may lack it.
pub fn find(name: &CStr) -> Option<Oid> {
    // SAFETY: catalog lookups of terminated names.
    let oid = unsafe { pg_sys::get_relname_relid(name.as_ptr(), pg_sys::get_namespace_oid(c"intake".as_ptr(), false)) };
    (oid != Oid::INVALID).then_some(oid)
}

pub fn next_value(sequence: Oid) -> i64 {
    // SAFETY: it raises an error for what is no sequence.
    unsafe { guarded(|| nextval_internal(sequence, false)) }
}

/// A lock on a relation, which many can share for a moment at little cost.
pub struct Gate(pub Oid);

impl Gate {
    /// After an error, the rollback lets go of it.
    pub fn pass<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: any OID can be locked.
        unsafe { pg_sys::LockRelationOid(self.0, pg_sys::RowShareLock as c_int) };
        let result = work();
        // SAFETY: it is held.
        unsafe { pg_sys::UnlockRelationOid(self.0, pg_sys::RowShareLock as c_int) };
        result
    }

    /// Whether no other session is passing it. This waits for nobody.
    pub fn is_clear(&self) -> bool {
        // SAFETY: any OID can be locked, and it is unlocked only if it was.
        unsafe {
            let is_clear = pg_sys::ConditionalLockRelationOid(self.0, pg_sys::ExclusiveLock as c_int);
            if is_clear {
                pg_sys::UnlockRelationOid(self.0, pg_sys::ExclusiveLock as c_int);
            }
            is_clear
        }
    }
}

pub struct OwnTable(pg_sys::Relation);

/// It is locked as by an INSERT, and the transaction has an id. After an error, the cleanup closes it.
pub fn open<T>(name: &CStr, work: impl FnOnce(&OwnTable) -> T) -> T {
    // SAFETY: a read-only transaction is refused first, and opening the InvalidOid raises an error.
    unsafe {
        pg_sys::PreventCommandIfReadOnly(c"INSERT".as_ptr());
        let table = OwnTable(pg_sys::table_open(find(name).unwrap_or_default(), pg_sys::RowExclusiveLock as c_int));
        pg_sys::GetTopTransactionId();
        let result = work(&table);
        pg_sys::table_close(table.0, pg_sys::NoLock as c_int);
        result
    }
}

impl OwnTable {
    pub fn owner(&self) -> Owner {
        // SAFETY: the table is open.
        Owner(unsafe { (*(*self.0).rd_rel).relowner })
    }

    /// Takes a value for each column. Inserts nothing and returns false if the table has gained something that needs
    /// the executor, such as a trigger.
    pub fn insert(&self, memory: &Memory, values: &[Option<Value>]) -> bool {
        // SAFETY: the table is open and locked. It is checked to be a heap with plain indexes.
        unsafe {
            let (class, indexes) = (&*(*self.0).rd_rel, pg_sys::CatalogOpenIndexes(self.0));
            let is_plain = |place: usize| {
                let index = &**(*indexes).ri_IndexRelationInfo.add(place);
                index.ii_Expressions.is_null() && index.ii_Predicate.is_null() && index.ii_ExclusionOps.is_null()
            };
            let are_for_replicas = |all: &pg_sys::TriggerDesc| {
                let triggers = std::slice::from_raw_parts(all.triggers, all.numtriggers as usize);
                triggers.iter().all(|trigger| trigger.tgenabled as u8 == pg_sys::TRIGGER_FIRES_ON_REPLICA)
            };
            let shape = Shape::new((*self.0).rd_att);
            let is_bare = class.relam == pg_sys::HEAP_TABLE_AM_OID
                && (*self.0).trigdesc.as_ref().is_none_or(are_for_replicas)
                && shape.types.len() == values.len()
                && (0..(*indexes).ri_NumIndices as usize).all(is_plain);
            if is_bare {
                pg_sys::CatalogTupleInsertWithInfo(
                    self.0,
                    shape.tuple(memory, values.iter().copied().enumerate()),
                    indexes,
                );
            }
            pg_sys::CatalogCloseIndexes(indexes);
            is_bare
        }
    }

    /// Whether a row has a primary key in this range, be it committed or still in progress. The key is a `bigint` in
    /// the first column.
    pub fn may_have(&self, keys: std::ops::Range<i64>) -> bool {
        // SAFETY: the table is open, its first column is checked, and the snapshot needs no more than its kind.
        unsafe {
            assert_eq!(Shape::new((*self.0).rd_att).types.first(), Some(&Some(BaseType::INT8)));
            let bound = |strategy: u32, function: u32, value: i64| {
                let mut key = pg_sys::ScanKeyData::default();
                pg_sys::ScanKeyInit(&mut key, 1, strategy as u16, function.into(), Datum::from(value));
                key
            };
            let mut bounds = [
                bound(pg_sys::BTGreaterEqualStrategyNumber, pg_sys::F_INT8GE, keys.start),
                bound(pg_sys::BTLessStrategyNumber, pg_sys::F_INT8LT, keys.end),
            ];
            let mut dirty =
                pg_sys::SnapshotData { snapshot_type: pg_sys::SnapshotType::SNAPSHOT_DIRTY, ..Default::default() };
            pg_sys::RelationGetIndexList(self.0);
            let scan =
                pg_sys::systable_beginscan(self.0, (*self.0).rd_pkindex, true, &mut dirty, 2, bounds.as_mut_ptr());
            let has_one = !pg_sys::systable_getnext(scan).is_null();
            pg_sys::systable_endscan(scan);
            has_one
        }
    }
}
