//! Inserts into a table of ours as PostgreSQL does into its catalogs: with no plan, trigger or privilege.

use std::ffi::CStr;

use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, Datum, ffi::pg_guard_ffi_boundary};

use super::{Oid, Value};

unsafe extern "C-unwind" {
    fn nextval_internal(sequence: Oid, check_permissions: bool) -> i64;
}

fn find(name: &CStr) -> Oid {
    // SAFETY: catalog lookups of terminated names. Opening the InvalidOid of a missing one raises an error.
    unsafe { pg_sys::get_relname_relid(name.as_ptr(), pg_sys::get_namespace_oid(c"intake".as_ptr(), false)) }
}

/// After an error, the transaction's cleanup closes it.
pub struct OwnTable(pg_sys::Relation);

impl OwnTable {
    pub fn open(name: &CStr) -> Self {
        // SAFETY: a transaction is in progress, and a read-only one is refused first.
        unsafe {
            pg_sys::PreventCommandIfReadOnly(c"INSERT".as_ptr());
            Self(pg_sys::table_open(find(name), pg_sys::RowExclusiveLock as i32))
        }
    }

    /// Takes a transaction id first, so that whoever sees the sequence move can also see who moved it.
    pub fn next_id(&self, sequence: &CStr) -> i64 {
        let sequence = find(sequence);
        // SAFETY: a transaction is in progress, and both raise an error for what they cannot do.
        unsafe {
            pg_sys::GetTopTransactionId();
            pg_guard_ffi_boundary(|| nextval_internal(sequence, false))
        }
    }

    /// Takes each column's type and value, and closes the table.
    pub fn insert<const N: usize>(self, columns: [(Oid, Option<Value>); N]) {
        let mut datums = columns.map(|(_, value)| value.map_or(Datum::null(), |value| value.0));
        let mut nulls = columns.map(|(_, value)| value.is_none());
        // SAFETY: the table is open and locked. It is checked to be a heap of just these columns, with
        // no index that would need the executor.
        unsafe {
            let (table, shape) = (&*self.0, (*self.0).rd_att);
            let has_columns = PgTupleDesc::from_pg_unchecked(shape)
                .iter()
                .map(|column| column.atttypid)
                .eq(columns.map(|(oid, _)| oid));
            let indexes = pg_sys::CatalogOpenIndexes(self.0);
            let is_plain = |place: usize| {
                let index = &**(*indexes).ri_IndexRelationInfo.add(place);
                index.ii_Expressions.is_null() && index.ii_Predicate.is_null()
            };
            let is_heap = (*table.rd_rel).relam == pg_sys::HEAP_TABLE_AM_OID;
            assert!(
                has_columns && is_heap && (0..(*indexes).ri_NumIndices as usize).all(is_plain),
                "a table of pg_intake has been altered"
            );
            let tuple = pg_sys::heap_form_tuple(shape, datums.as_mut_ptr(), nulls.as_mut_ptr());
            pg_sys::CatalogTupleInsertWithInfo(self.0, tuple, indexes);
            pg_sys::CatalogCloseIndexes(indexes);
            pg_sys::table_close(self.0, pg_sys::NoLock as i32);
        }
    }
}
