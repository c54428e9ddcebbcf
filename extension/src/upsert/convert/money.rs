//! Text to `money`. Its own input function follows `lc_monetary`, under which a point may be a thousands separator.

use pgrx::pg_sys;

use crate::pg::error::{Error, Result, SqlState};
use crate::pg::function::Function;
use crate::pg::types::Type;
use crate::pg::{Memory, Oid, Value};

pub struct Money<'m> {
    numeric: Type<'m>,
    from_numeric: Function<'m, 1>,
}

impl<'m> Money<'m> {
    pub fn new(memory: &'m Memory) -> Self {
        let numeric = Type::new(memory, pg_sys::NUMERICOID, -1);
        Self { from_numeric: Function::new(memory, pg_sys::F_MONEY_NUMERIC, [numeric.base()]), numeric }
    }

    pub fn read(&self, column: &Type<'m>, text: &str) -> Result<Value<'m>> {
        if text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)) {
            return Ok(self.of_number(text));
        }
        // It has a currency's sign, which only the locale knows.
        let by_locale = column.read(text);
        let number = text.trim_start_matches(|c: char| !c.is_ascii_digit() && c != '.');
        let number = number.trim_end_matches(|c: char| !c.is_ascii_digit());
        let is_alike = || self.of_number(number).as_cents().unsigned_abs() == by_locale.as_cents().unsigned_abs();
        if !number.is_empty() && (!number.contains('.') || is_alike()) {
            return Ok(by_locale);
        }
        Err(Error::new(SqlState::INVALID_TEXT, "it is not an amount that reads the same under any lc_monetary")
            .hint("Take the number out of it with extract."))
    }

    fn of_number(&self, text: &str) -> Value<'m> {
        self.from_numeric.call(Oid::INVALID, [self.numeric.read(text)]).expect("the cast gives no NULL")
    }
}
