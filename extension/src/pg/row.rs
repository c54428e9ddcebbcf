//! Composite values, by the names of their attributes. A name that the type lacks is an error.

use std::cell::RefCell;
use std::collections::HashMap;

use pgrx::pg_sys::{self, Datum};

use super::convert::{self, FromSql, Named};
use super::error::{Error, SqlState, raise};
use super::shape::{Attribute, Shape};
use super::value::BaseType;
use super::{Memory, Oid, Value, names};

/// A shape, with the id that its type had when the two were last compared.
type Kept = (u64, &'static Shape<'static>);

thread_local! {
    /// By type and modifier. Only our own types come here, so they are few.
    static SHAPES: RefCell<HashMap<(Oid, i32), Kept>> = RefCell::default();
}

/// It is the very same for as long as the type is unchanged. The id alone cannot tell: even a vacuum renews it.
pub(super) fn kept_shape(oid: Oid, modifier: i32) -> &'static Shape<'static> {
    let kept = SHAPES.with_borrow(|shapes| shapes.get(&(oid, modifier)).copied());
    // SAFETY: the lookups raise an error for what is no composite type. A copy that a shape rests on is never freed.
    unsafe {
        let id = pg_sys::assign_record_type_identifier(oid, modifier);
        if let Some((_, shape)) = kept.filter(|kept| kept.0 == id) {
            return shape;
        }
        let copy = Memory(pg_sys::TopMemoryContext).within(|| pg_sys::lookup_rowtype_tupdesc_copy(oid, modifier));
        let shape = match kept {
            Some((_, shape)) if pg_sys::equalTupleDescs(shape.descriptor, copy) => {
                pg_sys::FreeTupleDesc(copy);
                shape
            }
            _ => Box::leak(Box::new(Shape::new(copy))),
        };
        SHAPES.with_borrow_mut(|shapes| shapes.insert((oid, modifier), (id, shape)));
        shape
    }
}

pub struct Row<'m> {
    memory: &'m Memory,
    pub(super) shape: &'static Shape<'static>,
    pub(super) datums: Vec<Datum>,
    pub(super) nulls: Vec<bool>,
    /// Where it lies, if it was read from a table.
    pub(super) place: pg_sys::ItemPointerData,
}

impl<'m> Row<'m> {
    pub fn of(value: Value<'m>, memory: &'m Memory) -> Self {
        // SAFETY: the value is checked to be a row, which names its own type, and lies in `memory` if it is unpacked.
        memory.within(|| unsafe {
            assert!(pg_sys::type_is_rowtype(value.base().oid()), "it is not a row");
            let header: pg_sys::HeapTupleHeader =
                pg_sys::pg_detoast_datum(value.of(value.base()).cast_mut_ptr()).cast();
            let (named, tuple) =
                ((*header).t_choice.t_datum, &mut pg_sys::HeapTupleData { t_data: header, ..Default::default() });
            Self::of_tuple(tuple, kept_shape(named.datum_typeid, named.datum_typmod), memory)
        })
    }

    /// # Safety
    /// The tuple must have that shape, and its data must last as long as `memory`.
    pub(super) unsafe fn of_tuple(tuple: pg_sys::HeapTuple, shape: &'static Shape, memory: &'m Memory) -> Self {
        let (mut datums, mut nulls) = (vec![Datum::null(); shape.types.len()], vec![true; shape.types.len()]);
        // SAFETY: the caller's promise. The vectors have a place for each attribute.
        unsafe {
            pg_sys::heap_deform_tuple(tuple, shape.descriptor, datums.as_mut_ptr(), nulls.as_mut_ptr());
            Self { memory, shape, datums, nulls, place: (*tuple).t_self }
        }
    }

    pub fn get<T: FromSql>(&self, name: &str) -> T {
        let &Attribute { index, base, .. } = self.shape.named(name);
        // SAFETY: the datum is that attribute's.
        let value = (!self.nulls[index]).then(|| unsafe { Value::new(self.datums[index], base) });
        convert::read(name, value, self.memory)
    }
}

pub trait FromRow {
    fn from_row(row: &Row) -> Self;
}

impl<T: FromRow> FromSql for T {
    fn from_sql(value: Value, memory: &Memory) -> Self {
        Self::from_row(&Row::of(value, memory))
    }
}

impl Shape<'_> {
    pub(super) fn named(&self, name: &str) -> &Attribute {
        self.attributes.iter().find(|attribute| attribute.name == name).unwrap_or_else(|| {
            let message = format!("type {} has no attribute \"{name}\"", names::of_type(self.oid(), -1));
            raise(Error::new(SqlState::UNDEFINED_COLUMN, message).hint("Run: ALTER EXTENSION pg_intake UPDATE;"))
        })
    }

    /// The attributes that are not given are NULL.
    pub fn row_of<'m>(&self, memory: &'m Memory, values: &Named) -> Value<'m> {
        let attributes = values.iter().map(|(name, value)| (self.named(name), value));
        self.row(memory, attributes.map(|(attribute, value)| (attribute.index, value.to_sql(memory, attribute.base))))
    }
}

pub fn make<'m>(memory: &'m Memory, declared: BaseType, values: &Named) -> Option<Value<'m>> {
    Some(kept_shape(declared.oid(), -1).row_of(memory, values))
}

/// Declares a struct that crosses as a composite value, each field as the attribute of its name.
macro_rules! sql_row {
    ($(#[$about:meta])* $seen:vis struct $name:ident { $($(#[$note:meta])* $open:vis $field:ident: $kind:ty),* $(,)? }) => {
        $(#[$about])*
        $seen struct $name { $($(#[$note])* $open $field: $kind),* }

        const _: () = {
            use $crate::pg::convert::ToSql;
            use $crate::pg::{Memory, Value, row, value::BaseType};

            impl row::FromRow for $name {
                fn from_row(row: &row::Row) -> Self {
                    Self { $($field: row.get(stringify!($field))),* }
                }
            }

            impl ToSql for $name {
                fn to_sql<'m>(&'m self, memory: &'m Memory, declared: BaseType) -> Option<Value<'m>> {
                    row::make(memory, declared, &[$((stringify!($field), &self.$field)),*])
                }
            }
        };
    };
}
pub(crate) use sql_row;
