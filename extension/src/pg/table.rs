//! An open table.

use std::ffi::c_int;

use pgrx::PgTupleDesc;
use pgrx::pg_sys;

use super::catch::guarded;
use super::error::Result;
use super::function::Function;
use super::shape::{Attribute, Shape};
use super::value::BaseType;
use super::{Memory, Oid, Value, memory, names};

const RLS_ENABLED: c_int = 2;

unsafe extern "C-unwind" {
    fn check_enable_rls(table: Oid, as_user: Oid, no_error: bool) -> c_int;
    fn find_all_inheritors(table: Oid, lock: c_int, parents: *mut *mut pg_sys::List) -> *mut pg_sys::List;
    fn evaluate_expr(expression: *mut pg_sys::Node, result: Oid, modifier: i32, collation: Oid) -> *mut pg_sys::Node;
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

/// The relation that a name means under the present `search_path`.
pub fn find(name: &str) -> Option<Oid> {
    memory::scratch(|memory| {
        let to_regclass = Function::new(memory, pg_sys::F_TO_REGCLASS, [BaseType::TEXT]);
        to_regclass.call(pg_sys::DEFAULT_COLLATION_OID, [memory.text(name)]).map(Value::as_oid)
    })
}

/// The sum of the file nodes of a table and all below it. `TRUNCATE` changes it, and so does any rewrite. It takes no lock.
pub fn storage(oid: Oid) -> i64 {
    // SAFETY: each tuple is one of pg_class, and is used before its release. The list is one of OIDs.
    memory::scratch(|_| unsafe {
        let tables = guarded(|| find_all_inheritors(oid, pg_sys::NoLock as c_int, std::ptr::null_mut()));
        let node = |at| {
            let tuple = pg_sys::SearchSysCache1(
                pg_sys::SysCacheIdentifier::RELOID as c_int,
                pg_sys::list_nth_oid(tables, at).into(),
            );
            let node = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(tuple.as_mut()?)).relfilenode;
            pg_sys::ReleaseSysCache(tuple);
            Some(i64::from(node.to_u32()))
        };
        (0..(*tables).length).filter_map(node).sum()
    })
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
    pub fn may_be_read(&self) -> bool {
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

    /// Whether a column is generated from the rest of its row, as an identity is not.
    pub fn is_computed(&self, attribute: &Attribute) -> bool {
        // SAFETY: the descriptor is the open table's.
        let described = unsafe { PgTupleDesc::from_pg_unchecked(self.shape.descriptor) };
        described.get(attribute.index).is_some_and(|column| column.attgenerated != 0)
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

    /// What an INSERT would store that left the column out.
    pub fn default<'v>(&self, memory: &'v Memory, attribute: &Attribute) -> Option<Value<'v>> {
        // SAFETY: such an expression needs no row. Its result is a constant of the column's type, made in `memory`.
        self.with_default(attribute, |default| unsafe {
            let (result, planned) = (pg_sys::exprType(default), pg_sys::expression_planner(default.cast()).cast());
            let evaluated = memory.within(|| guarded(|| evaluate_expr(planned, result, -1, Oid::INVALID)));
            let constant = &*evaluated.cast::<pg_sys::Const>();
            (!constant.constisnull).then(|| Value::new(constant.constvalue, attribute.base))
        })?
    }

    /// Having none counts too.
    pub fn has_constant_default(&self, attribute: &Attribute) -> bool {
        // SAFETY: it only walks the expression.
        self.with_default(attribute, |default| unsafe { pg_sys::contain_mutable_functions(default) }) != Some(true)
    }

    /// Whether its default is another value each time, as a sequence's is.
    pub fn is_counter(&self, attribute: &Attribute) -> bool {
        // SAFETY: it only walks the expression.
        self.with_default(attribute, |default| unsafe { pg_sys::contain_volatile_functions(default) }) == Some(true)
    }
}
