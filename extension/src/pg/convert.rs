//! Rust values as SQL values, and back. A value of another type than the other side has declared is an error.

use std::time::Duration;

use pgrx::pg_sys;
use serde::Serialize;
use serde::de::{DeserializeOwned, IntoDeserializer, value};
use uuid::Uuid;

use super::clock::Moment;
use super::error::{Error, SqlState, raise};
use super::types::Type;
use super::value::BaseType;
use super::{Memory, Oid, Value, reserve};

/// How many times its length a text can take once it is unescaped, and JSON once it is parsed whole.
pub const TEXT_GROWTH: usize = 2;
pub const JSON_GROWTH: usize = 40;

pub trait FromSql: Sized {
    /// What NULL reads as, if it is allowed.
    const NULL: Option<Self> = None;

    fn from_sql(value: Value, memory: &Memory) -> Self;
}

pub trait ToSql {
    fn to_sql<'m>(&'m self, memory: &'m Memory, declared: BaseType) -> Option<Value<'m>>;
}

/// Arguments, or the attributes of a row.
pub type Named<'a> = [(&'a str, &'a dyn ToSql)];

pub fn read<T: FromSql>(name: &str, value: Option<Value>, memory: &Memory) -> T {
    value.map(|value| T::from_sql(value, memory)).or(T::NULL).unwrap_or_else(|| raise(must_not_be_null(name)))
}

pub fn must_not_be_null(name: &str) -> Error {
    Error::new(SqlState::NULL_NOT_ALLOWED, format!("{name} must not be null")).hint(format!("Give {name} a value."))
}

/// The text of a `jsonb`. Equal values have equal texts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JsonText(pub String);

/// A `json` or `jsonb` with a known form.
pub struct Jsonb<T>(pub T);

/// A label of an enum.
pub struct Label<T>(pub T);

macro_rules! scalars {
    ($($rust:ty: |$value:ident| $read:expr, |$own:ident, $memory:pat_param| $write:expr;)*) => {$(
        impl FromSql for $rust {
            fn from_sql($value: Value, _: &Memory) -> Self {
                $read
            }
        }

        impl ToSql for $rust {
            fn to_sql<'m>(&'m self, $memory: &'m Memory, _: BaseType) -> Option<Value<'m>> {
                let $own = self;
                Some($write)
            }
        }
    )*};
}

scalars! {
    bool: |value| value.as_bool(), |own, _| (*own).into();
    i32: |value| value.as_i32(), |own, _| (*own).into();
    i64: |value| value.as_i64(), |own, _| (*own).into();
    u64: |value| value.as_i64() as u64, |own, _| (*own as i64).into();
    usize: |value| value.as_i64() as usize, |own, _| (*own).into();
    Oid: |value| value.as_oid(), |own, _| (*own).into();
    Uuid: |value| Uuid::from_bytes(value.as_uuid()), |own, memory| memory.uuid(own.into_bytes());
    Moment: |value| Moment::from_2000(value.since_2000()), |own, _| Value::timestamptz(own.0 - Moment::YEAR_2000.0);
    Duration: |value| Duration::from_micros(value.as_microseconds().max(0) as u64),
        |own, memory| memory.interval(own.as_micros() as i64);
}

impl FromSql for () {
    const NULL: Option<Self> = Some(());

    fn from_sql(_: Value, _: &Memory) {}
}

impl<T: FromSql> FromSql for Option<T> {
    const NULL: Option<Self> = Some(None);

    fn from_sql(value: Value, memory: &Memory) -> Self {
        Some(T::from_sql(value, memory))
    }
}

impl<T: ToSql> ToSql for Option<T> {
    fn to_sql<'m>(&'m self, memory: &'m Memory, declared: BaseType) -> Option<Value<'m>> {
        self.as_ref()?.to_sql(memory, declared)
    }
}

impl<T: ToSql + ?Sized> ToSql for &T {
    fn to_sql<'m>(&'m self, memory: &'m Memory, declared: BaseType) -> Option<Value<'m>> {
        T::to_sql(self, memory, declared)
    }
}

impl ToSql for Value<'_> {
    fn to_sql<'m>(&'m self, _: &'m Memory, _: BaseType) -> Option<Value<'m>> {
        Some(*self)
    }
}

impl FromSql for String {
    fn from_sql(value: Value, memory: &Memory) -> Self {
        reserve::add(value.size() * TEXT_GROWTH);
        value.str_in(memory).to_owned()
    }
}

impl ToSql for str {
    fn to_sql<'m>(&'m self, memory: &'m Memory, _: BaseType) -> Option<Value<'m>> {
        Some(memory.text(self))
    }
}

impl ToSql for String {
    fn to_sql<'m>(&'m self, memory: &'m Memory, _: BaseType) -> Option<Value<'m>> {
        Some(memory.text(self))
    }
}

impl<T: FromSql> FromSql for Vec<T> {
    fn from_sql(value: Value, memory: &Memory) -> Self {
        value.elements(memory).into_iter().map(|element| read("an array's element", element, memory)).collect()
    }
}

impl<T: ToSql> ToSql for Vec<T> {
    fn to_sql<'m>(&'m self, memory: &'m Memory, declared: BaseType) -> Option<Value<'m>> {
        // SAFETY: a catalog lookup, which answers InvalidOid for what is no array.
        let element = BaseType::of(unsafe { pg_sys::get_element_type(declared.oid()) });
        let values: Vec<_> = self.iter().map(|own| own.to_sql(memory, element)).collect();
        Some(memory.matrix(element.oid(), &[values.len()], &values))
    }
}

impl FromSql for JsonText {
    fn from_sql(value: Value, _: &Memory) -> Self {
        let text = value.spelled();
        reserve::add(text.len() * JSON_GROWTH);
        Self(text)
    }
}

impl ToSql for JsonText {
    fn to_sql<'m>(&'m self, memory: &'m Memory, declared: BaseType) -> Option<Value<'m>> {
        Some(Type::new(memory, declared.oid(), -1).read(&self.0))
    }
}

impl<T: DeserializeOwned> FromSql for Jsonb<T> {
    fn from_sql(value: Value, memory: &Memory) -> Self {
        let parsed = serde_json::from_str(&JsonText::from_sql(value, memory).0);
        Self(parsed.unwrap_or_else(|error| raise(Error::invalid(format!("JSON of an unexpected form: {error}")))))
    }
}

impl<T: Serialize> ToSql for Jsonb<T> {
    fn to_sql<'m>(&'m self, memory: &'m Memory, declared: BaseType) -> Option<Value<'m>> {
        Some(Type::new(memory, declared.oid(), -1).read(&serde_json::to_string(&self.0).expect("plain data")))
    }
}

impl<T: DeserializeOwned> FromSql for Label<T> {
    fn from_sql(value: Value, _: &Memory) -> Self {
        let label: value::StringDeserializer<value::Error> = value.spelled().into_deserializer();
        Self(T::deserialize(label).expect("both enums have the same labels"))
    }
}

impl<T: Serialize> ToSql for Label<T> {
    fn to_sql<'m>(&'m self, memory: &'m Memory, declared: BaseType) -> Option<Value<'m>> {
        Some(Type::new(memory, declared.oid(), -1).read(serde_json::json!(self.0).as_str()?))
    }
}
