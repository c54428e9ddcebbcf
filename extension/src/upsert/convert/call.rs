//! The `call` of a column rule: a function that each value passes through.

use pgrx::pg_sys;

use crate::pg::catch::catch;
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::function::Function;
use crate::pg::spi::{Access, Spi};
use crate::pg::value::BaseType;
use crate::pg::{Oid, Value};

pub struct Callee<'m> {
    name: String,
    function: Function<'m, 1>,
    pub argument: Oid,
}

impl<'m> Callee<'m> {
    /// A name with no schema is looked for among PostgreSQL's own functions, and then beside `table`.
    pub fn find(spi: &'m Spi, name: &str, table: Oid) -> Result<Self> {
        let (sql, mut found) = ("SELECT * FROM intake._find_function($1, $2)", Vec::new());
        spi.prepare(sql.into(), &[pg_sys::TEXTOID, pg_sys::OIDOID], Access::Any)
            .query(&[Some(spi.memory.text(name)), Some(table.into())], |row| {
                found.extend(row.iter().flatten().map(|oid| oid.as_oid()))
            });
        let [function, argument] = found[..] else { unreachable!("it raises an error for any other") };
        Ok(Self {
            name: name.to_owned(),
            function: Function::new(&spi.memory, function, [BaseType::of(argument)]),
            argument,
        })
    }

    /// RAISE EXCEPTION in the function makes the record a bad one. A defect in the function itself fails the whole
    /// call.
    pub fn apply(&self, argument: Value<'m>) -> Result<Option<Value<'m>>> {
        catch(|| Ok(self.function.call(pg_sys::DEFAULT_COLLATION_OID, [argument]))).map_err(|error| {
            let code = match error.code {
                code if code.in_class(&["P0"]) => SqlState::DATA_EXCEPTION,
                code if code.in_class(&["42", "0A"]) && code != SqlState::INSUFFICIENT_PRIVILEGE => {
                    SqlState::ROUTINE_EXCEPTION
                }
                code => code,
            };
            Error { code, message: format!("function {}: {}", self.name, error.message), ..error }
        })
    }
}
