//! Text to the types of numbers.

use std::cell::Cell;

use super::habits::{Habit, Holds};
use super::money::Money;
use super::number::{self, Plain};
use crate::pg::Value;
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::types::Type;
use crate::pg::value::BaseType;

pub struct Numbers<'m> {
    money: Option<Money<'m>>,
    /// The first that a value has had. It is dropped, so no value may have another.
    currency: Cell<Option<char>>,
}

fn invalid(problem: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_TEXT, problem)
}

impl<'m> Numbers<'m> {
    pub fn new(column: &Type<'m>) -> Self {
        let is_money = column.base().oid() == pgrx::pg_sys::MONEYOID;
        Self { money: is_money.then(|| Money::new(column.memory)), currency: None.into() }
    }

    pub fn holds(column: &Type) -> Holds {
        // A numeric's scale is in the low bits of its modifier, past a header of four.
        let has_no_scale = column.modifier() >= 0 && (column.modifier() - 4) & 0x7FF == 0;
        match column.base() {
            BaseType::INT2 | BaseType::INT4 | BaseType::INT8 => Holds::WholeNumbers,
            _ if has_no_scale => Holds::WholeNumbers,
            _ => Holds::Fractions,
        }
    }

    pub fn read(&self, column: &Type<'m>, text: &str, mark: Option<Habit>, is_key: bool) -> Result<Value<'m>> {
        let plain = plain(text, mark)?;
        if let Some(sign) = plain.currency
            && let Some(earlier) = self.currency.replace(Some(sign)).filter(|earlier| *earlier != sign)
        {
            self.currency.set(Some(earlier));
            return Err(invalid(format!("it is in {sign}, and an earlier value in {earlier}"))
                .hint("Take the sign into a column of its own, and the number out of it, with extract."));
        }
        let text = &*plain.text;
        let fitting = match column.base() {
            _ if let Some(money) = &self.money => {
                // The type refuses any currency but that of its locale.
                plain.currency.map(|sign| column.read(&format!("1{sign}")));
                return money.read(column, text);
            }
            BaseType::INT2 => number::whole(text).and_then(|it| i16::try_from(it).ok()).map(Value::from),
            BaseType::INT4 => number::whole(text).and_then(|it| i32::try_from(it).ok()).map(Value::from),
            BaseType::INT8 => number::whole(text).map(Value::from),
            _ => None,
        };
        let value = fitting.unwrap_or_else(|| column.read(text));
        if is_key && fitting.is_none() && number::significant(text) != number::significant(&stored(column, text, value))
        {
            return Err(super::rounded_key());
        }
        Ok(value)
    }
}

/// A float is spelled here, since the session may ask PostgreSQL for fewer digits.
fn stored(column: &Type, text: &str, value: Value) -> String {
    match column.base().oid() {
        pgrx::pg_sys::FLOAT4OID => text.parse::<f32>().map_or(text.into(), |float| format!("{float:e}")),
        pgrx::pg_sys::FLOAT8OID => text.parse::<f64>().map_or(text.into(), |float| format!("{float:e}")),
        _ => value.spelled(),
    }
}

/// What is no number under either mark is left for the type to read, as `NaN` is, or to refuse.
fn plain(text: &str, mark: Option<Habit>) -> Result<Plain<'_>> {
    if let Some(plain) = number::plain(text, mark.unwrap_or(Habit::Point)).filter(|_| mark.is_some()) {
        return Ok(plain);
    }
    let set = |mark: &str| format!("Set decimal_mark = \"{mark}\" for the job or the column, if that is meant.");
    match ([Habit::Point, Habit::Comma].map(|mark| number::plain(text, mark)), mark) {
        ([Some(one), Some(other)], _) if one != other => {
            Err(invalid(format!("it could be {} or {}", one.text, other.text))
                .hint(r#"Set decimal_mark = "." or decimal_mark = ",", for the job or the column."#))
        }
        ([Some(plain), _] | [None, Some(plain)], None) => Ok(plain),
        ([Some(_), _], Some(_)) => Err(invalid("it has a decimal point, where the mark is a comma").hint(set("."))),
        ([None, Some(_)], Some(_)) => Err(invalid("its comma is not a thousands separator").hint(set(","))),
        _ if text.contains(',') && text.contains(|c: char| c.is_ascii_digit()) => Err(invalid("it is not a number")),
        _ => Ok(Plain { text: text.into(), currency: None }),
    }
}
