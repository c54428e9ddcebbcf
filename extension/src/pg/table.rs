//! An open table and the shape of its rows.

use std::ffi::c_int;
use std::marker::PhantomData;

use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, Datum};

use super::catch::guarded;
use super::function::Function;
use super::value::BaseType;
use super::{Memory, Oid, Value, memory, names};
use crate::base::error::Result;

const RLS_ENABLED: c_int = 2;

unsafe extern "C-unwind" {
    fn check_enable_rls(table: Oid, as_user: Oid, no_error: bool) -> c_int;
    fn heap_form_tuple(shape: pg_sys::TupleDesc, values: *const Datum, nulls: *const bool) -> pg_sys::HeapTuple;
    fn HeapTupleHeaderGetDatum(header: pg_sys::HeapTupleHeader) -> Datum;
    fn evaluate_expr(expression: *mut pg_sys::Node, result: Oid, modifier: i32, collation: Oid) -> *mut pg_sys::Node;
}

pub struct Attribute {
    /// Counted from 0, dropped attributes included.
    pub index: usize,
    pub name: String,
    pub oid: Oid,
    pub modifier: i32,
    pub collation: Oid,
    pub base: BaseType,
    pub has_default: bool,
    pub is_not_null: bool,
    /// A generated column, or an identity that accepts no value.
    pub is_generated: bool,
}

/// The attributes of a composite type.
pub struct Shape<'m> {
    descriptor: pg_sys::TupleDesc,
    base: BaseType,
    /// By index. `None` is a dropped attribute.
    pub(super) types: Vec<Option<BaseType>>,
    pub attributes: Vec<Attribute>,
    memory: PhantomData<&'m Memory>,
}

impl Shape<'_> {
    /// # Safety
    /// `descriptor` must describe a named or blessed type, and outlive the result.
    pub(super) unsafe fn new(descriptor: pg_sys::TupleDesc) -> Self {
        // SAFETY: the caller's promise; the wrapper frees nothing.
        let described = unsafe { PgTupleDesc::from_pg_unchecked(descriptor) };
        let types: Vec<_> =
            described.iter().map(|column| (!column.attisdropped).then(|| BaseType::of(column.atttypid))).collect();
        let attribute = |(index, column): (usize, &pg_sys::FormData_pg_attribute)| {
            Some(Attribute {
                index,
                base: types[index]?,
                name: column.name().to_owned(),
                oid: column.atttypid,
                modifier: column.atttypmod,
                collation: column.attcollation,
                has_default: column.atthasdef || column.attidentity != 0,
                is_not_null: column.attnotnull,
                is_generated: column.attgenerated != 0 || column.attidentity as u8 == pg_sys::ATTRIBUTE_IDENTITY_ALWAYS,
            })
        };
        let attributes = described.iter().enumerate().filter_map(attribute).collect();
        Self { descriptor, base: BaseType::of(described.oid()), types, attributes, memory: PhantomData }
    }

    pub fn oid(&self) -> Oid {
        self.base.oid()
    }

    pub fn array_oid(&self) -> Oid {
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::get_array_type(self.oid()) }
    }

    /// A row with the given attributes, by index, and NULL in the others.
    pub fn row<'r, 'v>(
        &self,
        memory: &'r Memory,
        values: impl Iterator<Item = (usize, Option<Value<'v>>)>,
    ) -> Value<'r> {
        let tuple = self.tuple(memory, values);
        // SAFETY: the tuple was formed in this memory, and so is any copy that has its values inline.
        memory.within(|| unsafe { Value::new(guarded(|| HeapTupleHeaderGetDatum((*tuple).t_data)), self.base) })
    }

    pub(super) fn tuple<'v>(
        &self,
        memory: &Memory,
        values: impl Iterator<Item = (usize, Option<Value<'v>>)>,
    ) -> pg_sys::HeapTuple {
        let (mut datums, mut nulls) = (vec![Datum::null(); self.types.len()], vec![true; self.types.len()]);
        for (index, value) in values {
            if let Some(value) = value {
                (datums[index], nulls[index]) = (value.of(self.types[index].expect("not dropped")), false);
            }
        }
        // SAFETY: both vectors have an element for each attribute, of its type.
        memory.within(|| unsafe { guarded(|| heap_form_tuple(self.descriptor, datums.as_ptr(), nulls.as_ptr())) })
    }
}

/// While a table is open, not even this session can alter it under the rows made for it.
pub struct Table<'m> {
    pub(super) relation: pg_sys::Relation,
    pub oid: Oid,
    /// Qualified and quoted.
    pub name: String,
    pub is_plain: bool,
    pub is_partitioned: bool,
    /// It has children that are no partitions, or a trigger before each inserted row, which might make them.
    pub may_route_rows: bool,
    pub has_row_security: bool,
    /// Its policies apply to the current role.
    pub hides_rows: bool,
    pub has_triggers: bool,
    pub shape: Shape<'m>,
    /// The attributes, by index, that a foreign key could refer to. Changing one takes a stronger lock.
    pub referable: Vec<usize>,
}

/// Takes the lock that opening it would wait for.
pub fn lock(oid: Oid) {
    // SAFETY: any OID can be locked.
    unsafe { pg_sys::LockRelationOid(oid, pg_sys::AccessShareLock as c_int) }
}

/// `None` if there is no such relation. The lock lasts for the transaction, whose cleanup closes it after an error.
pub fn open<T>(memory: &Memory, oid: Oid, work: impl FnOnce(&Table) -> Result<T>) -> Option<Result<T>> {
    // SAFETY: the relcache entry is valid while it is open, and the descriptor is a copy in `memory`.
    unsafe {
        let relation = pg_sys::try_relation_open(oid, pg_sys::AccessShareLock as c_int);
        let class = relation.as_ref()?.rd_rel;
        let (kind, has_row_security, has_triggers) =
            ((*class).relkind as u8, (*class).relrowsecurity, (*class).relhastriggers);
        let shape = Shape::new(memory.within(|| pg_sys::CreateTupleDescCopyConstr((*relation).rd_att)));
        let keys = pg_sys::RelationGetIndexAttrBitmap(relation, pg_sys::IndexAttrBitmapKind::INDEX_ATTR_BITMAP_KEY);
        let is_referable =
            |&index: &usize| pg_sys::bms_is_member(index as i32 + 1 - pg_sys::FirstLowInvalidHeapAttributeNumber, keys);
        let result = work(&Table {
            relation,
            oid,
            name: names::of_relation(oid)?,
            is_plain: kind == pg_sys::RELKIND_RELATION,
            is_partitioned: kind == pg_sys::RELKIND_PARTITIONED_TABLE,
            may_route_rows: kind == pg_sys::RELKIND_RELATION
                && ((*(*relation).rd_rel).relhassubclass
                    || (*relation).trigdesc.as_ref().is_some_and(|it| it.trig_insert_before_row)),
            has_row_security,
            hides_rows: has_row_security && guarded(|| check_enable_rls(oid, Oid::INVALID, true)) == RLS_ENABLED,
            has_triggers,
            referable: shape.attributes.iter().map(|attribute| attribute.index).filter(is_referable).collect(),
            shape,
        });
        pg_sys::relation_close(relation, pg_sys::NoLock as c_int);
        Some(result)
    }
}

impl Table<'_> {
    /// Whether the current role may name it, and select every column.
    pub(super) fn may_be_read(&self) -> bool {
        memory::scratch(|memory| {
            // SAFETY: the table is open.
            let (schema, access) = unsafe {
                let access = pg_sys::pg_class_aclcheck(self.oid, pg_sys::GetUserId(), pg_sys::ACL_SELECT as _);
                ((*(*self.relation).rd_rel).relnamespace, access)
            };
            let may_use =
                Function::new(memory, pg_sys::F_HAS_SCHEMA_PRIVILEGE_OID_TEXT, [BaseType::OID, BaseType::TEXT]);
            access == pg_sys::AclResult::ACLCHECK_OK
                && may_use.call(Oid::INVALID, [schema.into(), memory.text("USAGE")]).is_some_and(Value::as_bool)
        })
    }

    /// Hands the expression of a column's default to `work`, unless it has none or is generated from the row.
    fn with_default<T>(&self, attribute: &Attribute, work: impl FnOnce(*mut pg_sys::Node) -> T) -> Option<T> {
        // SAFETY: the table is open, and is checked to have the attribute.
        memory::scratch(|_| unsafe {
            let described = PgTupleDesc::from_pg_unchecked(self.shape.descriptor);
            let column = described.get(attribute.index).filter(|column| column.attgenerated == 0)?;
            let default = pg_sys::build_column_default(self.relation, column.attnum.into());
            (!default.is_null()).then(|| work(default))
        })
    }

    /// Evaluates a column's default as an INSERT would, for the error that it may raise.
    pub fn try_default(&self, attribute: &Attribute) {
        // SAFETY: such an expression needs no row.
        self.with_default(attribute, |default| unsafe {
            let (result, planned) = (pg_sys::exprType(default), pg_sys::expression_planner(default.cast()).cast());
            guarded(|| evaluate_expr(planned, result, -1, Oid::INVALID));
        });
    }

    /// Whether its default is another value each time, as a sequence's is.
    pub fn is_counter(&self, attribute: &Attribute) -> bool {
        // SAFETY: it only walks the expression.
        self.with_default(attribute, |default| unsafe { pg_sys::contain_volatile_functions(default) }) == Some(true)
    }
}
