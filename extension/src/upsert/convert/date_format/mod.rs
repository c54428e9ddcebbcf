//! The `format` of a column rule.

mod strftime;
mod template;

pub use self::strftime::Strftime;
pub use self::template::Template;
use crate::pg::error::{Error, Result, SqlState, excerpt};

pub enum Format {
    Seconds,
    Milliseconds,
    Spreadsheet,
    Template(Template),
    Strftime(Strftime),
}

impl Format {
    pub fn new(column: &str, text: &str) -> Result<Self> {
        let format = match text {
            "epoch" => Ok(Self::Seconds),
            "epoch_ms" => Ok(Self::Milliseconds),
            "spreadsheet" => Ok(Self::Spreadsheet),
            _ if text.contains('%') && !text.to_ascii_uppercase().contains("YY") => {
                Strftime::new(text).map(Self::Strftime)
            }
            _ => Template::new(text).map(Self::Template),
        };
        format.map_err(|problem| {
            Error::invalid(format!("invalid format \"{}\" for column \"{column}\": {problem}", excerpt(text))).hint(
                "Give a pattern such as \"DD/MM/YYYY\" or \"%d/%m/%Y\", or \"epoch\", \"epoch_ms\" or \"spreadsheet\". \
                 A date that has its year first or names its month needs no format.",
            )
        })
    }
}

const NO_YEAR: &str = "it has no year";

fn bad_date(problem: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_DATETIME, problem)
}
