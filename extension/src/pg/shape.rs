//! The attributes of a table's rows, or of any composite type.

use std::marker::PhantomData;

use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, Datum};

use super::catch::guarded;
use super::value::BaseType;
use super::{Memory, Oid, Value};

unsafe extern "C-unwind" {
    fn heap_form_tuple(shape: pg_sys::TupleDesc, values: *const Datum, nulls: *const bool) -> pg_sys::HeapTuple;
    fn HeapTupleHeaderGetDatum(header: pg_sys::HeapTupleHeader) -> Datum;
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
    pub(super) descriptor: pg_sys::TupleDesc,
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
