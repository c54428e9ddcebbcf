//! Text to `money`. Its own input function follows `lc_monetary`, under which a point may be a thousands separator.

use pgrx::pg_sys;

use crate::base::error::{Error, Result, SqlState};
use crate::pg::types::{Function, Type};
use crate::pg::{Oid, Value};

pub struct Money {
    numeric: Type,
    from_numeric: Function,
}

impl Money {
    pub fn new() -> Self {
        Self { numeric: Type::new(pg_sys::NUMERICOID, -1), from_numeric: Function::new(pg_sys::F_MONEY_NUMERIC) }
    }

    pub fn read(&self, column: &Type, text: &str) -> Result<Value> {
        if text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)) {
            return Ok(self.of_number(text));
        }
        // It has a currency's sign, which only the locale knows.
        let by_locale = column.read(text);
        let number = text.trim_start_matches(|c: char| !c.is_ascii_digit() && c != '.');
        let number = number.trim_end_matches(|c: char| !c.is_ascii_digit());
        let is_alike = || self.of_number(number).as_i64().unsigned_abs() == by_locale.as_i64().unsigned_abs();
        if !number.is_empty() && (!number.contains('.') || is_alike()) {
            return Ok(by_locale);
        }
        Err(Error::new(SqlState::INVALID_TEXT, "it is not an amount that reads the same under any lc_monetary")
            .hint("Take the number out of it with extract."))
    }

    fn of_number(&self, text: &str) -> Value {
        self.from_numeric.call(Oid::INVALID, [self.numeric.read(text)]).expect("the cast gives no NULL")
    }
}
