//! A value as text that reads back as the same value, in any session and after a restore.

use pgrx::pg_sys;

use super::clock::Zone;
use super::types::Type;
use super::value::BaseType;
use super::{Memory, Oid, Value};

pub struct Spelling<'m> {
    reader: Type<'m>,
    /// Its text depends on the locale, so it is spelled as the `bigint` that it is stored as.
    is_money: bool,
    greenwich: Zone,
}

impl<'m> Spelling<'m> {
    pub fn new(memory: &'m Memory, oid: Oid) -> Self {
        let is_money = BaseType::of(oid) == BaseType::MONEY;
        let reader = Type::new(memory, if is_money { pg_sys::INT8OID } else { oid }, -1);
        Self { reader, is_money, greenwich: Zone::fixed(0) }
    }

    pub fn spell(&self, value: Value) -> String {
        if self.is_money { value.as_cents().to_string() } else { self.greenwich.apply(|| value.spelled()) }
    }

    pub fn read(&self, text: &str) -> Value<'m> {
        let value = self.greenwich.apply(|| self.reader.read(text));
        if self.is_money { Value::money(value.as_i64()) } else { value }
    }

    /// Appends bytes that differ whenever the spellings do. The commonest types are not spelled for that.
    pub fn append_bytes(&self, value: Value, bytes: &mut Vec<u8>) {
        match value.base().oid() {
            pg_sys::BOOLOID => bytes.push(value.as_bool().into()),
            pg_sys::INT2OID => bytes.extend(value.as_i16().to_le_bytes()),
            pg_sys::INT4OID => bytes.extend(value.as_i32().to_le_bytes()),
            pg_sys::INT8OID => bytes.extend(value.as_i64().to_le_bytes()),
            pg_sys::MONEYOID => bytes.extend(value.as_cents().to_le_bytes()),
            pg_sys::DATEOID => bytes.extend((value.since_2000() as i32).to_le_bytes()),
            pg_sys::TIMESTAMPOID | pg_sys::TIMESTAMPTZOID => bytes.extend(value.since_2000().to_le_bytes()),
            pg_sys::TEXTOID | pg_sys::VARCHAROID | pg_sys::BYTEAOID => bytes.extend(&*value.as_bytes()),
            pg_sys::UUIDOID => bytes.extend(value.as_uuid()),
            _ => bytes.extend(self.spell(value).bytes()),
        }
    }
}
