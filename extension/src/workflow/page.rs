//! A page as a collector gives it.

use std::collections::BTreeMap;

use super::corrections::Correction;
use crate::jobs::output::OWN;
use crate::jobs::run::Run;
use crate::jobs::warnings::Warning;
use crate::pg::clock::Moment;
use crate::pg::convert::JsonText;
use crate::pg::error::{Error, Result, SqlState};
use crate::upsert::read::json::Json;
use crate::upsert::write::Part;

/// In one call.
pub const MOST_PAGES: usize = 1000;
const LONGEST_MARK: usize = 16 << 20;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum End {
    #[default]
    NotYet,
    /// Only the total, or an empty page, can tell where the list ends.
    AtTotal,
    Last,
}

#[derive(Default)]
pub struct Page<'a> {
    /// Which of the ledger's claims it belongs to.
    pub claim: usize,
    /// The text of its array.
    pub case_key: Option<String>,
    /// By output.
    pub lists: BTreeMap<String, &'a str>,
    pub corrections: Vec<Correction>,
    pub variables: Option<String>,
    pub total: Option<i64>,
    /// What the reply has around its records, as JSON.
    pub envelope: Option<String>,
    /// What the collector has looked for, and whether it found that.
    pub places: Vec<Warning>,
    /// How many the collector has joined into this page.
    pub replies: Option<i32>,
    /// It lies before the first page, and was asked for only to see that it has nothing new.
    pub is_page_zero: bool,
    pub source_time: Option<Moment>,
    pub masked: i64,
    pub checkpoint: Option<JsonText>,
    pub end: End,
    pub edition: Option<String>,
    /// An opaque one, for the next pass to ask with.
    pub mark: Option<String>,
    pub part: Part,
    pub deletes_later: bool,
}

/// The records for a table. `None` for what sources send where they have no list.
pub fn as_list(records: &str) -> Option<&str> {
    let text = records.trim();
    let inside_braces = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    (!matches!(text, "null" | "\"\"") && inside_braces.is_none_or(|inside| !inside.trim().is_empty()))
        .then_some(records)
}

/// `also` is a JSON object with a list for each further table.
pub fn lists<'a>(records: &'a str, also: Option<&'a str>) -> Result<BTreeMap<String, &'a str>> {
    let members = also.map_or(Some(Vec::new()), |also| {
        Json::from(serde_json::from_str::<&serde_json::value::RawValue>(also).ok()?).members()
    });
    let members = members.ok_or_else(|| {
        Error::new(SqlState::INVALID_TEXT, "also is not a valid JSON object")
            .hint(r#"For example: {"bids": [{"id": 1}]}"#)
    })?;
    let mut lists = BTreeMap::from([(OWN.to_owned(), records)]);
    for (name, list) in members {
        if lists.insert(name.to_string(), list.source()).is_some() {
            return Err(Error::new(
                SqlState::UNDEFINED_OBJECT,
                format!("also must name tables each once, and repeats \"{name}\""),
            )
            .hint("Give each table one list."));
        }
    }
    Ok(lists)
}

pub fn require_short_edition(edition: Option<&String>) -> Result<()> {
    match edition.map_or(0, String::len) {
        ..=10_000 => Ok(()),
        _ => Err(Error::invalid("edition is longer than 10000 bytes").hint("Give a digest of it.")),
    }
}

impl Page<'_> {
    /// Whether its partition has another after it.
    pub fn goes_on(&self) -> bool {
        self.case_key.is_none() && self.end == End::NotYet
    }

    pub fn replies(&self) -> u64 {
        self.replies.map_or(1, |replies| replies as u64)
    }

    pub fn validate(&self, run: &Run) -> Result<()> {
        let invalid = |message: String, hint| Err(Error::invalid(message).hint(hint));
        if self.variables.as_ref().is_some_and(|variables| !variables.starts_with('{')) {
            return invalid("variables must be a JSON object".into(), r#"For example: {"court": "B000210"}"#);
        } else if let Some(total) = self.total.filter(|total| !(0..=10_i64.pow(15)).contains(total)) {
            let hint = "Give NULL if the source has not counted them.";
            return invalid(format!("total is {total}, which is no number of records"), hint);
        } else if self.source_time.is_some_and(|time| time.0.unsigned_abs() > 1 << 62) {
            return invalid("source_time is not finite".into(), "Give NULL if it is not known.");
        } else if !(0..=10_i64.pow(9)).contains(&self.masked) {
            let hint = "Give the number of credentials that were taken out of the page's records.";
            return invalid(format!("masked is {}, which is no count", self.masked), hint);
        } else if let Some(replies) = self.replies.filter(|replies| *replies < 1) {
            return invalid(format!("replies is {replies}, which is no count"), "Give 1 for a page that is one reply.");
        } else if self.case_key.is_some() {
            run.require_asking()?;
        }
        require_short_edition(self.edition.as_ref())?;
        if run.job.definition.output(OWN)?.settings.opaque.is_none() && self.mark.is_some() {
            return invalid(
                format!("job \"{}\" takes no mark", run.job.name),
                r#"Give it the setting since, as {"next": true}."#,
            );
        } else if self.mark.as_ref().is_some_and(|mark| mark.len() > LONGEST_MARK) {
            return invalid("mark is longer than 16 MiB".into(), "Cut the job into partitions.");
        }
        match self.lists.keys().find(|name| run.job.definition.roots().all(|output| output.name != **name)) {
            None => Ok(()),
            Some(name) => {
                let message = format!("also must name tables of job \"{}\", and names: {name}", run.job.name);
                Err(Error::new(SqlState::UNDEFINED_OBJECT, message).hint("Define each with intake.define_also."))
            }
        }
    }
}
