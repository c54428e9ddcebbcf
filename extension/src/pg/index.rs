//! A table's unique indexes, from the relation cache. A catalog query could see an older table than the one that is open.

use std::ffi::c_int;

use pgrx::{PgRelation, pg_sys};

use super::Oid;
use super::table::Table;

pub(super) const BTORDER_PROC: i16 = 1;

/// A unique index that is valid, and neither partial, deferrable nor on an expression.
pub struct UniqueIndex {
    pub(super) oid: Oid,
    pub name: String,
    pub is_primary: bool,
    pub holds_nulls_equal: bool,
    /// The key's columns, each as its `Attribute::index`.
    pub attributes: Vec<usize>,
    /// One for each of the attributes. `None` unless it is a B-tree.
    pub orders: Option<Vec<Order>>,
}

/// How a B-tree compares one column.
pub struct Order {
    pub equality: Oid,
    pub comparison: Oid,
    pub collation: Oid,
}

impl Order {
    /// # Safety
    /// `index` must be an open B-tree with such a key column.
    pub(super) unsafe fn of(index: pg_sys::Relation, part: usize) -> Self {
        // SAFETY: the caller's promise. Its arrays have an element for each key column.
        unsafe {
            let (family, kind) = (*(*index).rd_opfamily.add(part), *(*index).rd_opcintype.add(part));
            Self {
                equality: pg_sys::get_opfamily_member(family, kind, kind, pg_sys::BTEqualStrategyNumber as i16),
                comparison: pg_sys::get_opfamily_proc(family, kind, kind, BTORDER_PROC),
                collation: *(*index).rd_indcollation.add(part),
            }
        }
    }

    /// Whether equal values always have equal bytes.
    pub fn is_by_bytes(&self) -> bool {
        use pg_sys::{F_BTINT2CMP, F_BTINT4CMP, F_BTINT8CMP, F_BTTEXTCMP, F_DATE_CMP};
        use pg_sys::{F_TIMESTAMP_CMP, F_TIMESTAMPTZ_CMP};
        match self.comparison.to_u32() {
            F_BTINT2CMP | F_BTINT4CMP | F_BTINT8CMP | F_DATE_CMP | F_TIMESTAMP_CMP | F_TIMESTAMPTZ_CMP => true,
            // SAFETY: a catalog lookup.
            F_BTTEXTCMP => unsafe { pg_sys::get_collation_isdeterministic(self.collation) },
            _ => false,
        }
    }

    /// Whether the planner may test it before a table's policies, as an index scan has to.
    pub fn is_leakproof(&self) -> bool {
        // SAFETY: catalog lookups.
        unsafe { pg_sys::get_func_leakproof(pg_sys::get_opcode(self.equality)) }
    }
}

impl UniqueIndex {
    pub fn oid(&self) -> Oid {
        self.oid
    }

    fn of(index: &PgRelation) -> Option<Self> {
        // SAFETY: it is an open index, whose key has `indnkeyatts` columns.
        unsafe {
            let definition = &*index.rd_index;
            let numbers = definition.indkey.values.as_slice(definition.indnkeyatts as usize);
            let attributes: Vec<_> =
                numbers.iter().map(|&number| usize::try_from(number - 1).ok()).collect::<Option<_>>()?;
            let (is_primary, holds_nulls_equal) = (definition.indisprimary, definition.indnullsnotdistinct);
            let always_holds = definition.indisunique && definition.indisvalid && definition.indimmediate;
            (always_holds && pg_sys::RelationGetIndexPredicate(index.as_ptr()).is_null()).then(|| Self {
                oid: index.oid(),
                name: index.name().to_owned(),
                is_primary,
                holds_nulls_equal,
                orders: ((*index.rd_rel).relam == pg_sys::BTREE_AM_OID)
                    .then(|| (0..attributes.len()).map(|part| Order::of(index.as_ptr(), part)).collect()),
                attributes,
            })
        }
    }
}

impl Table<'_> {
    /// The B-tree over all rows that begins with the most of these attributes, if any begins with one.
    pub fn index_on(&self, attributes: &[usize]) -> Option<Oid> {
        Some(self.best_index(attributes)?.1)
    }

    /// Likewise, with how many of them it begins with.
    pub fn best_index(&self, attributes: &[usize]) -> Option<(usize, Oid)> {
        // SAFETY: the table is open, and the wrapper does not close it.
        let table = unsafe { PgRelation::from_pg(self.relation) };
        // SAFETY: it is an open index, whose key has `indnkeyatts` columns, each with a collation.
        let leading = |index: PgRelation| unsafe {
            let definition = &*index.rd_index;
            let numbers = definition.indkey.values.as_slice(definition.indnkeyatts as usize);
            let is_wanted = |&(part, &number): &(usize, &i16)| {
                let attribute = self.shape.attributes.iter().find(|attribute| attribute.index as i16 + 1 == number);
                attribute.is_some_and(|it| {
                    attributes.contains(&it.index) && it.collation == *index.rd_indcollation.add(part)
                })
            };
            let serves = definition.indisvalid
                && (*index.rd_rel).relam == pg_sys::BTREE_AM_OID
                && pg_sys::RelationGetIndexPredicate(index.as_ptr()).is_null();
            let count = numbers.iter().enumerate().take_while(is_wanted).count();
            (serves && count > 0).then(|| (count, index.oid()))
        };
        table.indices(pg_sys::AccessShareLock as c_int).filter_map(leading).max_by_key(|(count, _)| *count)
    }

    /// In the order of their OIDs. They stay locked to the end of the transaction.
    pub fn unique_indexes(&self) -> Vec<UniqueIndex> {
        const LOCK: c_int = pg_sys::AccessShareLock as c_int;
        // SAFETY: the table is open, and the wrapper does not close it.
        let table = unsafe { PgRelation::from_pg(self.relation) };
        // SAFETY: any OID can be locked.
        let keep = |index: &UniqueIndex| unsafe { pg_sys::LockRelationOid(index.oid, LOCK) };
        table.indices(LOCK).filter_map(|index| UniqueIndex::of(&index).inspect(keep)).collect()
    }
}
