//! The records of a reply.

use config::reply::{Fields, Format, List, Names};
use config::values::plain;
use http::header::CONTENT_TYPE;
use json_scanner::path::is_path;
use readers::Records;
use readers::json::{Json, is_hollow};
use readers::survey::fixed_part;
use serde_json::Value;

use super::{Document, Html, Reply};
use crate::Failure;

fn is_empty_array(source: &str) -> bool {
    source.starts_with('[') && is_hollow(source)
}

/// The record with a first member `$key`.
fn with_key(record: &str, key: Option<&str>) -> String {
    match (key, record.strip_prefix('{')) {
        (Some(key), Some(rest)) => {
            format!("{{\"$key\":{}{}{rest}", Value::from(key), if is_hollow(record) { "" } else { "," })
        }
        _ => record.into(),
    }
}

fn html_list(html: &Html, places: &[String], fields: &Fields) -> Records {
    for place in places {
        let mut records = Records { unfilled: fields.keys().cloned().collect(), ..Records::none() };
        for record in html.records(place, fields) {
            records.unfilled.retain(|name| record.get(name).is_none());
            records.append(&Records::new(&[record.to_string()]));
        }
        if records.count > 0 {
            return records;
        }
    }
    Records::no_list()
}

impl Reply<'_> {
    /// `None` if none of the places is there.
    pub fn list(&self, list: &List) -> Result<Option<Records>, Failure> {
        match self.document().map_err(|problem| self.failure(problem))? {
            Document::Json(json) => self.json_list(json, list),
            Document::Html(html) if html.is_cut(self.config.envelope.as_ref().map_or(&[], |it| &it.0), list.places) => {
                Err(self.failure("it ends inside its list or its envelope"))
            }
            Document::Html(html) => Ok(list.fields.map(|fields| html_list(html, list.places, fields))),
        }
    }

    fn json_list(&self, json: &Json, list: &List) -> Result<Option<Records>, Failure> {
        let Some(found) = list.places.iter().map(|place| json.find_keyed(place)).find(|found| !found.is_empty()) else {
            // A place such as `/orders/*/lines` may find nothing in a good page, as long as `/orders` is there.
            let outer = |place: &String| {
                let outer = fixed_part(place);
                // A filter that passes over every record of a list has still found the list.
                let is_list = |found: &&str| is_empty_array(found) || found.starts_with('[') && place.contains("[?");
                let lists = Some(json.find(&outer)).filter(|lists| !lists.is_empty())?;
                if is_path(place) && outer.is_empty() && !lists[0].starts_with('[') {
                    return None;
                }
                Some(Records { is_list: lists.iter().all(is_list), ..Records::none() })
            };
            return Ok(list.places.iter().find_map(outer));
        };
        // JSON Lines has no way to say that a list is empty.
        let says_none = self.config.format() != Format::Jsonl && found.iter().any(|(source, _)| is_empty_array(source));
        let mut records = Vec::new();
        for (source, key) in &found {
            let key = key.as_deref().filter(|_| list.wants_key);
            match source.as_bytes() {
                b"null" | b"\"\"" => {}
                [b'[', ..] => records.extend(json.elements(source).into_iter().map(|record| (record, key))),
                [b'{', ..] => records.push((*source, key)),
                _ => return Err(self.failure("its records are neither a list nor an object")),
            }
        }
        if let Some(names) = list.names.filter(|_| self.config.format() != Format::Csv) {
            let rows: Vec<_> = records.into_iter().map(|(row, _)| row).collect();
            let is_list = says_none || !rows.is_empty();
            let records = self.named_rows(json, &rows, names).map_err(|problem| self.failure(&problem))?;
            return Ok(Some(Records { is_list, ..Records::new(&records) }));
        }
        records.retain(|&(record, key)| {
            !matches!(record, "null" | "\"\"") && (key.is_some() || !record.starts_with('{') || !is_hollow(record))
        });
        let is_list = says_none || !records.is_empty();
        let records = match list.wants_key {
            true => Records::new(&records.into_iter().map(|(record, key)| with_key(record, key)).collect::<Vec<_>>()),
            false => Records::new(&records.into_iter().map(|(record, _)| record).collect::<Vec<_>>()),
        };
        Ok(Some(Records { is_list, ..records }))
    }

    /// Rows that are arrays, as objects. Spreadsheets leave out the empty cells at the end of a row.
    fn named_rows(&self, json: &Json, mut rows: &[&str], names: &Names) -> Result<Vec<String>, String> {
        let cells = |row| json_scanner::elements(row).ok_or("a row is not an array (see reply.names)");
        let text = |source: &str| {
            let name: Value = serde_json::from_str(source).unwrap_or_default();
            (!name.is_object())
                .then(|| plain(&name))
                .ok_or("the names are objects; point inside them, as in /columns/*/name")
        };
        let headings: Vec<String> = match names {
            _ if rows.is_empty() => return Ok(Vec::new()),
            Names::Given(names) => names.clone(),
            Names::FirstRow => {
                cells(rows.split_off_first().expect("not empty"))?.into_iter().map(text).collect::<Result<_, _>>()?
            }
            Names::At(place) => {
                let found = json.find(place).into_iter().flat_map(|it| json_scanner::elements(it).unwrap_or(vec![it]));
                found.map(text).collect::<Result<_, _>>()?
            }
        };
        let (members, mut records, mut size) = (self.shapes.expected.members(&headings)?, Vec::new(), 0);
        for (place, row) in rows.iter().enumerate() {
            let values = cells(row)?;
            if values.len() > members.len() {
                return Err(format!(
                    "row {} has {} values, and reply.names has {}",
                    place + 1,
                    values.len(),
                    members.len()
                ));
            } else if values.iter().all(|value| matches!(*value, "null" | "\"\"")) {
                continue;
            }
            let values = values.into_iter().chain(std::iter::repeat("null"));
            let members: Vec<_> = members.iter().zip(values).map(|(member, value)| [member, value].concat()).collect();
            records.push(format!("{{{}}}", members.join(",")));
            size += records[records.len() - 1].len();
            if size > self.config.max_size().saturating_mul(4) {
                return Err("its rows are far larger with their names than reply.max_size".into());
            }
        }
        Ok(records)
    }

    /// The format that it has, if that is not the job's.
    pub fn other_format(&self) -> Option<Format> {
        match (self.config.format(), self.is_markup()) {
            (Format::Json | Format::Jsonl, true) => self.document().is_ok().then_some(Format::Xml),
            (Format::Xml, false) if self.document().is_ok() => Some(Format::Json),
            (Format::Json | Format::Xml | Format::Auto, false) if self.document().is_err() => {
                let lines = Json::parse_lines(&self.text, self.config.max_depth()).ok()?;
                (lines.find("/*").len() > 1).then_some(Format::Jsonl)
            }
            _ => None,
        }
    }

    /// The format of a file that its name or its label gives, where it cannot be read as the job's.
    pub fn labelled_format(&self) -> Option<Format> {
        let label = self.response.header(CONTENT_TYPE).unwrap_or_default();
        let format = match Format::of_name(self.response.url.path()) {
            Some(format @ (Format::Csv | Format::Xlsx)) => format,
            _ if label.contains("spreadsheet") => Format::Xlsx,
            _ => label.contains("/csv").then_some(Format::Csv)?,
        };
        (!self.is_markup() && self.document().is_err()).then_some(format)
    }

    fn require_format(&self, list: &List, is_paged: bool) -> Result<(), Failure> {
        let start = self.text.trim_start();
        let is_one_record = start.starts_with('{') && !is_paged;
        let problem = match (self.config.format(), &self.damage) {
            (Format::Json, _) if self.labelled_format() == Some(Format::Csv) => "it is CSV; set reply.format = \"csv\"",
            (Format::Json, _) if self.labelled_format().is_some() => "it is a workbook; set reply.format = \"xlsx\"",
            (_, Some(damage)) => damage,
            _ if self.other_format() == Some(Format::Jsonl) => "it is JSON Lines; set reply.format = \"jsonl\"",
            (Format::Json | Format::Jsonl, _) if self.is_markup() => "it is markup, not JSON (see reply.format)",
            (Format::Csv, _) if self.is_markup() => "it is markup, not CSV (see reply.format)",
            (Format::Xml, _) if !self.is_markup() => "it is not XML (see reply.format)",
            (Format::Json, _)
                if list.places == [""] && self.document().is_ok() && !start.starts_with('[') && !is_one_record =>
            {
                "it is not a list (see reply.records)"
            }
            _ => return Ok(()),
        };
        Err(self.failure(problem))
    }

    /// Checks that this is what was asked for, and gives its records.
    pub fn records(&self, list: &List, is_paged: bool) -> Result<Records, Failure> {
        self.require_format(list, is_paged)?;
        let (records, envelope) = (self.list(list)?, &self.config.envelope);
        if envelope.is_some() && !self.has_value(envelope) {
            return Err(self.failure("it lacks reply.envelope"));
        }
        // A list that is left out is empty only if something else proves that this is the list's reply.
        let is_proven = envelope.is_some() || self.total()?.is_some();
        records
            .or(is_proven.then(Records::no_list))
            .ok_or_else(|| self.failure(&format!("it has nothing at {}", list.places.join(" or "))))
    }

    /// Whether it has records in a list, which a reply that only reports on its work would not.
    pub(super) fn lists_records(&self) -> bool {
        let list = self.config.list();
        let is_array =
            |json: &Json| list.places.iter().flat_map(|place| json.find(place)).any(|found| found.starts_with('['));
        self.json().is_none_or(is_array) && self.records(&list, true).is_ok_and(|records| records.count > 0)
    }
}
