//! Looks rows up by their key without the executor, where that would give the same rows.

use std::ffi::c_int;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, ffi::pg_guard_ffi_boundary};

use super::table::{Attribute, Table};
use super::types::Function;
use super::value::Address;
use super::{Oid, Value};

const RLS_ENABLED: c_int = 2;

unsafe extern "C-unwind" {
    fn check_enable_rls(table: Oid, as_user: Oid, no_error: bool) -> c_int;
}

/// A stored row, which lasts until the next one is found.
pub struct Found<'a> {
    place: pg_sys::ItemPointerData,
    values: &'a [pg_sys::Datum],
    nulls: &'a [bool],
}

impl Found<'_> {
    pub fn address(&self) -> Address {
        Value(pg_sys::Datum::from(&raw const self.place)).as_address()
    }

    pub fn value(&self, attribute: usize) -> Option<Value> {
        (!self.nulls[attribute]).then_some(Value(self.values[attribute]))
    }
}

/// After an error, the rollback ends the scan and closes the index.
pub struct Lookup<'a> {
    table: &'a Table,
    is_heap: bool,
    columns: &'a [&'a Attribute],
    last: Option<pg_sys::ItemPointerData>,
    index: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    scan: pg_sys::IndexScanDesc,
    slot: *mut pg_sys::TupleTableSlot,
    keys: Vec<pg_sys::ScanKeyData>,
}

impl<'a> Lookup<'a> {
    /// `index` is a unique B-tree on these columns of the table. `None` where a statement must decide: over
    /// partitions, policies or column privileges, or an index that some snapshots may not use.
    pub fn begin(table: &'a Table, index: Oid, columns: &'a [&'a Attribute]) -> Option<Self> {
        // SAFETY: the table is open. The index's arrays have an element for each key column, and a
        // B-tree's operator family has an equality for its own type.
        unsafe {
            let may_read = pg_sys::pg_class_aclcheck(table.oid, pg_sys::GetUserId(), pg_sys::ACL_SELECT as _)
                == pg_sys::AclResult::ACLCHECK_OK;
            let schema = (*(*table.relation).rd_rel).relnamespace.into();
            let may_read = may_read
                && Function::new(pg_sys::F_HAS_SCHEMA_PRIVILEGE_OID_TEXT)
                    .call(Oid::INVALID, [schema, Value::text("USAGE")])
                    .is_some_and(Value::as_bool);
            let is_plain = (*(*table.relation).rd_rel).relkind as u8 == pg_sys::RELKIND_RELATION;
            if !is_plain
                || !may_read
                || pg_guard_ffi_boundary(|| check_enable_rls(table.oid, Oid::INVALID, true)) == RLS_ENABLED
            {
                return None;
            }
            let index = pg_sys::index_open(index, pg_sys::AccessShareLock as i32);
            let definition = &*(*index).rd_index;
            if definition.indcheckxmin || !definition.indisvalid || definition.indrelid != table.oid {
                pg_sys::index_close(index, pg_sys::NoLock as i32);
                return None;
            }
            let key = |part: usize| {
                let (mut key, kind) = (pg_sys::ScanKeyData::default(), *(*index).rd_opcintype.add(part));
                let equals = pg_sys::get_opfamily_member(
                    *(*index).rd_opfamily.add(part),
                    kind,
                    kind,
                    pg_sys::BTEqualStrategyNumber as i16,
                );
                let (strategy, collation) = (pg_sys::BTEqualStrategyNumber as u16, *(*index).rd_indcollation.add(part));
                pg_sys::ScanKeyEntryInitialize(
                    &mut key,
                    0,
                    part as i16 + 1,
                    strategy,
                    Oid::INVALID,
                    collation,
                    pg_sys::get_opcode(equals),
                    pg_sys::Datum::null(),
                );
                key
            };
            let keys: Vec<_> = (0..definition.indnkeyatts as usize).map(key).collect();
            // The snapshot that a new statement would take.
            pg_sys::CommandCounterIncrement();
            let snapshot = pg_sys::RegisterSnapshot(pg_sys::GetTransactionSnapshot());
            #[cfg(not(feature = "pg18"))]
            let scan = pg_sys::index_beginscan(table.relation, index, snapshot, keys.len() as i32, 0);
            #[cfg(feature = "pg18")]
            let scan = pg_sys::index_beginscan(table.relation, index, snapshot, null_mut(), keys.len() as i32, 0);
            let is_heap = (*(*table.relation).rd_rel).relam == pg_sys::HEAP_TABLE_AM_OID;
            Some(Self {
                table,
                is_heap,
                columns,
                last: None,
                index,
                snapshot,
                scan,
                slot: pg_sys::table_slot_create(table.relation, null_mut()),
                keys,
            })
        }
    }

    /// `key` has a value for each of the index's columns, in their order.
    pub fn find(&mut self, key: impl Iterator<Item = Value>) -> Option<Found<'_>> {
        let given = self.keys.iter_mut().zip(key).map(|(part, value)| part.sk_argument = value.0).count();
        assert_eq!(given, self.keys.len());
        let is_found = self.is_next_in_heap() || self.is_in_index();
        self.last = is_found.then(|| self.row().place).filter(|_| self.is_heap);
        is_found.then(|| self.row())
    }

    /// A source tends to list its records in the order in which they were first stored. The key is
    /// unique, so a visible row that has it is the one that the index would give.
    fn is_next_in_heap(&mut self) -> bool {
        let Some(mut next) = self.last else { return false };
        next.ip_posid += 1;
        // SAFETY: the block exists, since it has just held a row, and the heap checks the offset.
        let is_visible = unsafe {
            let fetch =
                (*(*self.table.relation).rd_tableam).tuple_fetch_row_version.expect("required of an access method");
            pg_guard_ffi_boundary(|| fetch(self.table.relation, &mut next, self.snapshot, self.slot))
        };
        is_visible && {
            let row = self.row();
            let is_same = |(column, key): (&&Attribute, &pg_sys::ScanKeyData)| {
                row.value(column.index).is_some_and(|stored| column.layout.identical(stored, Value(key.sk_argument)))
            };
            self.columns.iter().zip(&self.keys).all(is_same)
        }
    }

    fn is_in_index(&mut self) -> bool {
        // SAFETY: the scan is open, and has as many keys as it began with.
        unsafe {
            pg_sys::index_rescan(self.scan, self.keys.as_mut_ptr(), self.keys.len() as i32, null_mut(), 0);
            pg_sys::index_getnext_slot(self.scan, pg_sys::ScanDirection::ForwardScanDirection, self.slot)
        }
    }

    /// Only after a row was fetched.
    fn row(&self) -> Found<'_> {
        // SAFETY: once deformed, the slot has a value for each attribute. It keeps its page pinned
        // until the next fetch, which the borrow rules out.
        unsafe {
            let width = (*(*self.slot).tts_tupleDescriptor).natts;
            if i32::from((*self.slot).tts_nvalid) < width {
                pg_sys::slot_getsomeattrs_int(self.slot, width);
            }
            let slot = &*self.slot;
            Found {
                place: slot.tts_tid,
                values: std::slice::from_raw_parts(slot.tts_values, width as usize),
                nulls: std::slice::from_raw_parts(slot.tts_isnull, width as usize),
            }
        }
    }

    pub fn end(self) {
        // SAFETY: each was opened by `begin`, and is consumed here so that it is closed once.
        unsafe {
            pg_sys::ExecDropSingleTupleTableSlot(self.slot);
            pg_sys::index_endscan(self.scan);
            pg_sys::UnregisterSnapshot(self.snapshot);
            pg_sys::index_close(self.index, pg_sys::NoLock as i32);
        }
    }
}
