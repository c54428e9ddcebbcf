//! An open table and the shape of its rows.

use pgrx::{PgTupleDesc, pg_sys};

use super::types::Layout;
use super::value::form_row;
use super::{Oid, Value, owned};

pub struct Attribute {
    /// Counted from 0, dropped attributes included.
    pub index: usize,
    pub name: String,
    pub oid: Oid,
    pub modifier: i32,
    pub layout: Layout,
    pub has_default: bool,
    pub is_not_null: bool,
    /// A generated column, or an identity that accepts no value.
    pub is_generated: bool,
}

/// The attributes of a composite type.
pub struct Shape {
    descriptor: pg_sys::TupleDesc,
    pub attributes: Vec<Attribute>,
}

impl Shape {
    /// # Safety
    /// `descriptor` must describe a named or blessed type and live as long as the call.
    pub(super) unsafe fn new(descriptor: pg_sys::TupleDesc) -> Self {
        // SAFETY: the caller's promise; the wrapper frees nothing.
        let attributes = unsafe { PgTupleDesc::from_pg_unchecked(descriptor) }
            .iter()
            .enumerate()
            .filter(|(_, attribute)| !attribute.attisdropped)
            .map(|(index, attribute)| Attribute {
                index,
                name: attribute.name().to_owned(),
                oid: attribute.atttypid,
                modifier: attribute.atttypmod,
                layout: Layout { length: attribute.attlen, by_value: attribute.attbyval },
                has_default: attribute.atthasdef || attribute.attidentity != 0,
                is_not_null: attribute.attnotnull,
                is_generated: attribute.attgenerated != 0
                    || attribute.attidentity as u8 == pg_sys::ATTRIBUTE_IDENTITY_ALWAYS,
            })
            .collect();
        Self { descriptor, attributes }
    }

    pub fn oid(&self) -> Oid {
        // SAFETY: `new` vouches for the descriptor.
        unsafe { (*self.descriptor).tdtypeid }
    }

    pub fn array_oid(&self) -> Oid {
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::get_array_type(self.oid()) }
    }

    /// A row with the given attributes, by index, and NULL in the others.
    pub fn row(&self, values: impl Iterator<Item = (usize, Option<Value>)>) -> Value {
        // SAFETY: `new` vouches for the descriptor.
        unsafe { form_row(self.descriptor, values) }
    }
}

/// While a table is open, not even this session can alter it under the rows made for it. After an
/// error, the transaction's cleanup closes it.
pub struct Table {
    pub(super) relation: pg_sys::Relation,
    pub oid: Oid,
    /// Qualified and quoted.
    pub name: String,
    pub is_partitioned: bool,
    pub has_row_security: bool,
    pub has_triggers: bool,
    pub shape: Shape,
    /// The attributes, by index, that a foreign key could refer to. Changing one takes a stronger lock.
    pub referable: Vec<usize>,
}

impl Table {
    pub fn open(oid: Oid) -> Option<Self> {
        // SAFETY: the relcache entry is valid while it is open, and the lock lasts for the transaction.
        unsafe {
            let relation = pg_sys::try_relation_open(oid, pg_sys::AccessShareLock as i32);
            let entry = relation.as_ref()?;
            let class = &*entry.rd_rel;
            let (kind, has_row_security, has_triggers) =
                (class.relkind as u8, class.relrowsecurity, class.relhastriggers);
            let schema = pg_sys::get_namespace_name(class.relnamespace);
            let name = owned(pg_sys::quote_qualified_identifier(schema, pg_sys::get_rel_name(oid)))?;
            let shape = Shape::new(pg_sys::CreateTupleDescCopyConstr((*relation).rd_att));
            let keys = pg_sys::RelationGetIndexAttrBitmap(relation, pg_sys::IndexAttrBitmapKind::INDEX_ATTR_BITMAP_KEY);
            let is_referable = |&index: &usize| {
                pg_sys::bms_is_member(index as i32 + 1 - pg_sys::FirstLowInvalidHeapAttributeNumber, keys)
            };
            Some(Self {
                relation,
                oid,
                name,
                is_partitioned: kind == pg_sys::RELKIND_PARTITIONED_TABLE,
                has_row_security,
                has_triggers,
                referable: shape.attributes.iter().map(|attribute| attribute.index).filter(is_referable).collect(),
                shape,
            })
        }
    }

    pub fn close(self) {
        // SAFETY: opened above, and consumed here so that it is closed once.
        unsafe { pg_sys::relation_close(self.relation, pg_sys::NoLock as i32) }
    }
}
