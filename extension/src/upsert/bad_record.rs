//! A record that cannot be stored, and what becomes of it.

use serde::Serialize;

use super::settings::OnBadRecord;
use crate::pg::error::{Error, Result, SqlState, excerpt};
use crate::pg::reserve;
use crate::upsert::read::inputs::Inputs;
use crate::upsert::read::records::Records;

/// The memory to reserve for describing a reject, on top of what its record's length calls for.
const BYTES_A_REJECT: usize = 2000;
const MOST_REJECTS: usize = 100_000;

#[derive(Clone)]
pub struct BadRecord {
    /// Counted from 0.
    pub record: usize,
    pub column: Option<String>,
    pub value: Option<String>,
    pub cause: Error,
}

/// A bad record as users see it. The record is a string, because it may be bad for the very reason that jsonb cannot
/// hold it.
#[derive(Serialize)]
pub struct Reject {
    /// Counted from 1.
    pub position: usize,
    pub column: Option<String>,
    pub value: Option<String>,
    pub sqlstate: String,
    pub reason: String,
    pub record: String,
}

/// Whether a failed write is the fault of a record rather than of the table or the session.
pub fn is_data_error(error: &Error) -> bool {
    error.code.in_class(&["22", "23"]) || error.code == SqlState::PROGRAM_LIMIT
}

/// Input functions report bad text under more classes: `tsquery` as a syntax error, deep JSON as a limit.
pub fn is_conversion_error(error: &Error) -> bool {
    error.code.in_class(&["22", "23", "42", "54"]) && error.code != SqlState::INSUFFICIENT_PRIVILEGE
        || error.code == SqlState::FEATURE_NOT_SUPPORTED
}

impl BadRecord {
    /// Adds the record to `rejects`, or gives the error that fails the call.
    pub fn set_aside(self, inputs: &Inputs, policy: OnBadRecord, rejects: &mut Vec<Self>) -> Result<()> {
        if rejects.len() >= MOST_REJECTS {
            return Err(Error::new(
                SqlState::PROGRAM_LIMIT,
                format!("more than {MOST_REJECTS} bad records in one call"),
            )
            .detail(format!("The first, at position {}: {}", rejects[0].record + 1, excerpt(&rejects[0].cause.message)))
            .hint("Check that the records are meant for this table, or pass fewer at a time."));
        }
        if policy == OnBadRecord::Reject {
            rejects.push(self);
            return Ok(());
        }
        let mut place = format!("bad record at position {}", self.record + 1);
        if let Some(column) = &self.column {
            place += &format!(", column \"{column}\"");
        }
        if let Some(value) = &self.value {
            place += &format!(", value {}", excerpt(value));
        }
        let mut error = self.cause;
        error.message = format!("{place}: {}; its key is {}", excerpt(&error.message), inputs.quote_key(self.record));
        error.fields.context = None;
        let is_unfit = self.column.is_some() && error.code.in_class(&["22"]);
        let widen = if is_unfit { "If the value is right, alter the column to a type that holds it. " } else { "" };
        error.fields.column = error.fields.column.or(self.column);
        error.fields.hint.get_or_insert_with(|| {
            format!(r#"{widen}With the setting on_bad_record = "reject", it is set aside and the rest is written."#)
        });
        Err(error)
    }

    /// In the order of the records.
    pub fn describe_all(mut rejects: Vec<Self>, records: &Records) -> Vec<Reject> {
        let bytes = |reject: &Self| BYTES_A_REJECT + records.source(reject.record).source().len() * 6;
        reserve::add(rejects.iter().map(bytes).sum());
        rejects.sort_by_key(|reject| reject.record);
        rejects.iter().map(|reject| reject.describe(records)).collect()
    }

    fn describe(&self, records: &Records) -> Reject {
        let value =
            self.value.as_deref().map(|source| serde_json::from_str(source).unwrap_or_else(|_| source.to_owned()));
        Reject {
            position: self.record + 1,
            column: self.column.clone(),
            value: value.filter(|_| self.value.as_deref() != Some("null")).as_deref().map(excerpt),
            sqlstate: self.cause.code.to_string(),
            reason: excerpt(&self.cause.message),
            record: records.source(self.record).source().to_owned(),
        }
    }
}
