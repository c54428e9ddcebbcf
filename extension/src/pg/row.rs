//! Composite values, by the names of their attributes. A name that the type lacks is an error.

use pgrx::pg_sys::{self, Datum};

use super::convert::{self, FromSql, Named};
use super::error::{Error, SqlState, raise};
use super::shape::{Attribute, Shape};
use super::value::BaseType;
use super::{Memory, Value, names};

pub struct Row<'m> {
    memory: &'m Memory,
    shape: Shape<'m>,
    datums: Vec<Datum>,
    nulls: Vec<bool>,
}

impl<'m> Row<'m> {
    pub fn of(value: Value<'m>, memory: &'m Memory) -> Self {
        // SAFETY: the value is checked to be a row, which names its own type. The vectors have a place for each
        // attribute, and what they point to lies in `memory` or in the value.
        memory.within(|| unsafe {
            assert!(pg_sys::type_is_rowtype(value.base().oid()), "it is not a row");
            let header: pg_sys::HeapTupleHeader =
                pg_sys::pg_detoast_datum(value.of(value.base()).cast_mut_ptr()).cast();
            let named = (*header).t_choice.t_datum;
            let shape = Shape::new(pg_sys::lookup_rowtype_tupdesc_copy(named.datum_typeid, named.datum_typmod));
            let mut tuple = pg_sys::HeapTupleData { t_data: header, ..Default::default() };
            let (mut datums, mut nulls) = (vec![Datum::null(); shape.types.len()], vec![true; shape.types.len()]);
            pg_sys::heap_deform_tuple(&mut tuple, shape.descriptor, datums.as_mut_ptr(), nulls.as_mut_ptr());
            Self { memory, shape, datums, nulls }
        })
    }

    pub fn get<T: FromSql>(&self, name: &str) -> T {
        let &Attribute { index, base, .. } = self.shape.named(name);
        // SAFETY: the datum is that attribute's.
        let value = (!self.nulls[index]).then(|| unsafe { Value::new(self.datums[index], base) });
        convert::read(name, value, self.memory)
    }
}

impl Shape<'_> {
    fn named(&self, name: &str) -> &Attribute {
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
    // SAFETY: the lookup makes a copy in `memory`, or raises an error for what is no composite type.
    let shape = memory.within(|| unsafe { Shape::new(pg_sys::lookup_rowtype_tupdesc_copy(declared.oid(), -1)) });
    Some(shape.row_of(memory, values))
}

/// Declares a struct that crosses as a composite value, each field as the attribute of its name.
macro_rules! sql_row {
    ($(#[$about:meta])* $seen:vis struct $name:ident { $($(#[$note:meta])* $open:vis $field:ident: $kind:ty),* $(,)? }) => {
        $(#[$about])*
        $seen struct $name { $($(#[$note])* $open $field: $kind),* }

        const _: () = {
            use $crate::pg::convert::{FromSql, ToSql};
            use $crate::pg::{Memory, Value, row, value::BaseType};

            impl FromSql for $name {
                fn from_sql(value: Value, memory: &Memory) -> Self {
                    let row = row::Row::of(value, memory);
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
