//! Looks rows up by their key without the executor.

use std::ffi::c_int;
use std::ptr::null_mut;

use pgrx::pg_sys;

use super::catch::guarded;
use super::index::{BTORDER_PROC, UniqueIndex};
use super::table::Table;
use super::value::{Address, BaseType};
use super::{Oid, Value, memory};

unsafe extern "C-unwind" {
    fn FunctionCall2Coll(
        function: *mut pg_sys::FmgrInfo,
        collation: Oid,
        left: pg_sys::Datum,
        right: pg_sys::Datum,
    ) -> pg_sys::Datum;
}

/// A stored row, which lasts until the next one is found.
pub struct Found<'a> {
    table: &'a Table<'a>,
    place: pg_sys::ItemPointerData,
    values: &'a [pg_sys::Datum],
    nulls: &'a [bool],
}

impl<'a> Found<'a> {
    pub fn address(&self) -> Address {
        Address::new(self.place)
    }

    /// Not where policies apply: only a statement can tell whether the role may see the row.
    pub fn value(&self, attribute: usize) -> Option<Value<'a>> {
        assert!(!self.table.hides_rows);
        self.stored(attribute)
    }

    fn stored(&self, attribute: usize) -> Option<Value<'a>> {
        let base = self.table.shape.types[attribute].filter(|_| !self.nulls[attribute])?;
        // SAFETY: the row is of the open table, and stays in its slot while it is borrowed.
        Some(unsafe { Value::new(self.values[attribute], base) })
    }
}

pub struct Lookup<'a> {
    table: &'a Table<'a>,
    is_heap: bool,
    /// The index's attributes, with their types.
    columns: Vec<(usize, BaseType)>,
    last: Option<pg_sys::ItemPointerData>,
    /// The last row lay near the one before it, so the next is worth looking for there too.
    is_in_order: bool,
    snapshot: pg_sys::Snapshot,
    scan: pg_sys::IndexScanDesc,
    slot: *mut pg_sys::TupleTableSlot,
    keys: Vec<pg_sys::ScanKeyData>,
}

/// Returns false without calling `work` where only an SQL statement will do: with partitions, column privileges, or an
/// index that some snapshots may not use. After an error, the rollback ends the scan and closes the index.
pub fn scan(table: &Table, index: &UniqueIndex, work: impl FnOnce(&mut Lookup)) -> bool {
    if !table.is_plain || !table.may_be_read() {
        return false;
    }
    // SAFETY: the table is open, and the index is checked to be a B-tree of it. Each thing is closed once.
    memory::scratch(|_| unsafe {
        let index = pg_sys::index_open(index.oid, pg_sys::AccessShareLock as c_int);
        let (definition, is_btree) = (&*(*index).rd_index, (*(*index).rd_rel).relam == pg_sys::BTREE_AM_OID);
        let is_usable =
            is_btree && definition.indisvalid && !definition.indcheckxmin && definition.indrelid == table.oid;
        if is_usable {
            let mut lookup = Lookup::begin(table, index);
            work(&mut lookup);
            pg_sys::ExecDropSingleTupleTableSlot(lookup.slot);
            pg_sys::index_endscan(lookup.scan);
            pg_sys::UnregisterSnapshot(lookup.snapshot);
        }
        pg_sys::index_close(index, pg_sys::NoLock as c_int);
        is_usable
    })
}

/// # Safety
/// `index` must be an open B-tree with such a column, and `value` must have its type.
unsafe fn condition(index: pg_sys::Relation, part: usize, strategy: u32, value: pg_sys::Datum) -> pg_sys::ScanKeyData {
    let mut key = pg_sys::ScanKeyData::default();
    // SAFETY: the caller's promise. Its arrays have an element for each key column.
    unsafe {
        let (family, kind) = (*(*index).rd_opfamily.add(part), *(*index).rd_opcintype.add(part));
        let function = pg_sys::get_opcode(pg_sys::get_opfamily_member(family, kind, kind, strategy as i16));
        let (column, collation) = (part as i16 + 1, *(*index).rd_indcollation.add(part));
        pg_sys::ScanKeyEntryInitialize(&mut key, 0, column, strategy as u16, Oid::INVALID, collation, function, value);
    }
    key
}

/// # Safety
/// `index` must be an open index of the table.
unsafe fn begin_scan(
    table: &Table,
    index: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    keys: usize,
) -> pg_sys::IndexScanDesc {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(not(feature = "pg18"))]
        return pg_sys::index_beginscan(table.relation, index, snapshot, keys as i32, 0);
        #[cfg(feature = "pg18")]
        return pg_sys::index_beginscan(table.relation, index, snapshot, null_mut(), keys as i32, 0);
    }
}

impl<'a> Lookup<'a> {
    /// # Safety
    /// `index` must be an open B-tree of the table.
    unsafe fn begin(table: &'a Table<'a>, index: pg_sys::Relation) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let numbers = (*(*index).rd_index).indkey.values.as_slice((*(*index).rd_index).indnkeyatts as usize);
            let column = |&number: &i16| {
                let attribute = number as usize - 1;
                (attribute, table.shape.types[attribute].expect("an index has no dropped column"))
            };
            let key = |part| condition(index, part, pg_sys::BTEqualStrategyNumber, pg_sys::Datum::null());
            let (columns, keys): (_, Vec<_>) =
                (numbers.iter().map(column).collect(), (0..numbers.len()).map(key).collect());
            // The snapshot that a new statement would take.
            pg_sys::CommandCounterIncrement();
            let snapshot = pg_sys::RegisterSnapshot(pg_sys::GetTransactionSnapshot());
            let scan = begin_scan(table, index, snapshot, keys.len());
            let is_heap = (*(*table.relation).rd_rel).relam == pg_sys::HEAP_TABLE_AM_OID;
            let slot = pg_sys::table_slot_create(table.relation, null_mut());
            Self { table, is_heap, columns, last: None, is_in_order: true, snapshot, scan, slot, keys }
        }
    }

    /// `key` has a value for each of the index's columns, in their order.
    pub fn find<'v>(&mut self, key: impl Iterator<Item = Value<'v>>) -> Option<Found<'_>> {
        let parts = self.keys.iter_mut().zip(&self.columns).zip(key);
        let given = parts.map(|((part, &(_, base)), value)| part.sk_argument = value.of(base)).count();
        assert_eq!(given, self.keys.len());
        let is_found = self.is_in_order && self.is_next_in_heap() || self.is_in_index();
        let place = is_found.then(|| self.row().place).filter(|_| self.is_heap);
        if let Some((last, place)) = self.last.zip(place) {
            let block = pgrx::itemptr::item_pointer_get_both;
            self.is_in_order = matches!(block(place).0.wrapping_sub(block(last).0), 0 | 1);
        }
        self.last = place;
        is_found.then(|| self.row())
    }

    /// Whether no row lies between the least and the greatest of these keys, which then are all new. `part_of` gives a
    /// key's value for one of the index's columns.
    pub fn has_none_among<'v>(&mut self, count: usize, part_of: impl Fn(usize, usize) -> Value<'v>) -> bool {
        let differs = |&part: &usize| (1..count).any(|key| !part_of(key, part).is_identical(part_of(0, part)));
        let Some(last) = (0..self.columns.len()).find(differs) else { return false };
        // SAFETY: the index is an open B-tree with such columns, and each value is checked to have its column's type.
        unsafe {
            let (index, datum) =
                ((*self.scan).indexRelation, |key, part: usize| part_of(key, part).of(self.columns[part].1));
            let compare = pg_sys::index_getprocinfo(index, last as i16 + 1, BTORDER_PROC as u16);
            let collation = self.keys[last].sk_collation;
            let is_less =
                |left, right| (guarded(|| FunctionCall2Coll(compare, collation, left, right)).value() as i32) < 0;
            let (mut least, mut greatest) = (datum(0, last), datum(0, last));
            for value in (1..count).map(|key| datum(key, last)) {
                if is_less(greatest, value) {
                    greatest = value;
                } else if is_less(value, least) {
                    least = value;
                }
            }
            let same = (0..last).map(|part| condition(index, part, pg_sys::BTEqualStrategyNumber, datum(0, part)));
            let bounds = [(pg_sys::BTGreaterEqualStrategyNumber, least), (pg_sys::BTLessEqualStrategyNumber, greatest)];
            let mut keys =
                Vec::from_iter(same.chain(bounds.map(|(strategy, end)| condition(index, last, strategy, end))));
            let scan = begin_scan(self.table, index, self.snapshot, keys.len());
            pg_sys::index_rescan(scan, keys.as_mut_ptr(), keys.len() as i32, null_mut(), 0);
            let has_one = pg_sys::index_getnext_slot(scan, pg_sys::ScanDirection::ForwardScanDirection, self.slot);
            pg_sys::index_endscan(scan);
            !has_one
        }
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
            guarded(|| fetch(self.table.relation, &mut next, self.snapshot, self.slot))
        };
        is_visible && {
            let row = self.row();
            let is_same = |(&(attribute, base), key): (&(usize, BaseType), &pg_sys::ScanKeyData)| {
                // SAFETY: `find` has just put a value of this type there.
                row.stored(attribute)
                    .is_some_and(|stored| stored.is_identical(unsafe { Value::new(key.sk_argument, base) }))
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
                table: self.table,
                place: slot.tts_tid,
                values: std::slice::from_raw_parts(slot.tts_values, width as usize),
                nulls: std::slice::from_raw_parts(slot.tts_isnull, width as usize),
            }
        }
    }
}
