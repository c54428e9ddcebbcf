//! The messages of a Singer tap or an Airbyte source, one to a line. A state is good for all the records before it, so a
//! page may end anywhere after it.

use std::borrow::Cow;

use config::job::Job;
use config::reply::Format;
use config::values::plain;
use indexmap::IndexMap;
use readers::Records;
use readers::files::cutter::{USUAL_BYTES, USUAL_RECORDS};
use readers::json::{nests_deeper, too_deep};
use secrets::excerpt;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::catalog::is_called;
use crate::warnings::Warnings;

const MOST_OTHER_STREAMS: usize = 1000;

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow, default)]
    stream: Cow<'a, str>,
    #[serde(borrow)]
    record: Option<&'a RawValue>,
    /// Singer's name for it is `value`.
    #[serde(borrow, alias = "value")]
    state: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct AirbyteRecord<'a> {
    #[serde(borrow)]
    stream: Cow<'a, str>,
    namespace: Option<String>,
    #[serde(borrow)]
    data: &'a RawValue,
}

/// One that the job names.
#[derive(Default)]
struct Stream<'a> {
    name: &'a str,
    /// Those since the last page, each with a comma before it.
    records: String,
    count: u64,
    schema: Value,
    is_known: bool,
    /// It has had records, or the program has said that it is whole.
    is_proven: bool,
    has_versions: bool,
}

/// Most connectors are in Python, which escapes every letter that is not ASCII. Undoing that here spares the database.
fn push_with_plain_letters(records: &mut String, mut record: &str) {
    while let Some(at) = record.bytes().position(|byte| byte == b'\\') {
        let code = record[at + 1..].strip_prefix('u').and_then(|digits| u32::from_str_radix(&digits[..4], 16).ok());
        let letter = code.and_then(char::from_u32).filter(|letter| !letter.is_ascii());
        let (kept, passed) = if letter.is_some() { (at, at + 6) } else { (at + 2, at + 2) };
        records.push_str(&record[..kept]);
        records.extend(letter);
        record = &record[passed..];
    }
    records.push_str(record);
}

pub struct Messages<'a> {
    job: &'a Job,
    streams: Vec<Stream<'a>>,
    /// The others, each with the number of its records.
    left_out: IndexMap<String, u64>,
    /// The latest for each stream. One that is about all of them has the empty name.
    states: IndexMap<String, String>,
    has_new_state: bool,
    /// What the program has reported, and may have gone on after.
    pub error: Option<String>,
}

impl<'a> Messages<'a> {
    /// `state` is what `Messages::state` has given, and `schemas` are those of a catalog.
    pub fn new(job: &'a Job, state: Option<&str>, schemas: Vec<Value>) -> Self {
        let mut streams = Vec::from_iter(job.streams().into_iter().map(|name| Stream { name, ..Stream::default() }));
        streams.iter_mut().zip(schemas).for_each(|(stream, schema)| (stream.schema, stream.is_known) = (schema, true));
        let (left_out, states, has_new_state, error) = Default::default();
        let mut messages = Self { job, streams, left_out, states, has_new_state, error };
        match state.map(|state| (state, json_scanner::elements(state).filter(|_| messages.is_airbyte()))) {
            Some((_, Some(states))) => states.into_iter().for_each(|state| messages.keep_state(state)),
            Some((state, None)) => drop(messages.states.insert(String::new(), state.into())),
            None => {}
        }
        Self { has_new_state: false, ..messages }
    }

    fn is_airbyte(&self) -> bool {
        self.job.reply.format() == Format::Airbyte
    }

    /// As the program takes it back.
    pub fn state(&self) -> Option<String> {
        match self.states.get("") {
            Some(whole) => Some(whole.clone()),
            None => (!self.states.is_empty()).then(|| readers::json::array(&Vec::from_iter(self.states.values()))),
        }
    }

    fn keep_state(&mut self, state: &str) {
        let members = envelope::members(state);
        let member =
            |wanted: &str| members.iter().find(|(name, it)| name == wanted && *it != "null").map(|(_, it)| *it);
        let (subject, state) = match (member("stream"), member("global"), member("data")) {
            _ if !self.is_airbyte() => (String::new(), state),
            (Some(stream), ..) => {
                let descriptor = serde_json::from_str::<Value>(stream).unwrap_or_default()["stream_descriptor"].take();
                (json!([descriptor["namespace"], descriptor["name"]]).to_string(), state)
            }
            (_, Some(_), _) => ("global".into(), state),
            // The oldest kind, which comes back without its envelope.
            (.., data) => (String::new(), data.unwrap_or("{}")),
        };
        let is_about_all = |subject: &str| !subject.starts_with('[');
        self.states.retain(|known, _| !is_about_all(known) && !is_about_all(&subject));
        self.states.insert(subject, state.into());
        self.has_new_state = true;
    }

    fn named(&mut self, namespace: Option<&str>, name: &str) -> impl Iterator<Item = &mut Stream<'a>> {
        let is_it = move |stream: &Stream| is_called(stream.name, namespace, name);
        if !self.streams.iter().any(is_it)
            && self.left_out.len() < MOST_OTHER_STREAMS
            && !self.left_out.contains_key(name)
        {
            self.left_out.insert(name.into(), 0);
        }
        self.streams.iter_mut().filter(move |stream| is_it(stream))
    }

    fn add_record(&mut self, namespace: Option<&str>, name: &str, record: &str) -> Result<(), String> {
        let max_depth = self.job.reply.max_depth();
        for stream in self.named(namespace, name) {
            if nests_deeper(record, max_depth) {
                return Err(too_deep(max_depth));
            }
            stream.records.push(',');
            push_with_plain_letters(&mut stream.records, record);
            (stream.count, stream.is_known, stream.is_proven) = (stream.count + 1, true, true);
        }
        self.left_out.get_mut(name).into_iter().for_each(|count| *count += 1);
        Ok(())
    }

    pub fn read(&mut self, line: &[u8]) -> Result<(), String> {
        let line = line.trim_ascii();
        // Airbyte takes any other line for a part of the log.
        if line.is_empty() || self.is_airbyte() && !line.starts_with(b"{") {
            return Ok(());
        }
        let unreadable = |why: &dyn std::fmt::Display| {
            format!("a line is no message ({why}): {}", excerpt(&String::from_utf8_lossy(line), 200))
        };
        let message: Message = serde_json::from_slice(line).map_err(|error| unreadable(&error))?;
        let whole = || serde_json::from_slice::<Value>(line).unwrap_or_default();
        match (&*message.kind.to_ascii_uppercase(), message.record, message.state) {
            ("RECORD", Some(record), _) if self.is_airbyte() => {
                let record: AirbyteRecord = serde_json::from_str(record.get()).map_err(|error| unreadable(&error))?;
                self.add_record(record.namespace.as_deref(), &record.stream, record.data.get())?;
            }
            ("RECORD", Some(record), _) if !message.stream.is_empty() => {
                self.add_record(None, &message.stream, record.get())?
            }
            ("RECORD", ..) => return Err(unreadable(&"it lacks its stream or its record; see reply.format")),
            ("STATE", _, Some(state)) => self.keep_state(state.get()),
            ("SCHEMA", ..) => {
                let whole = whole();
                let schema = json!({"properties": whole["schema"]["properties"], "key": whole["key_properties"]});
                self.named(None, &message.stream).for_each(|it| (it.schema, it.is_known) = (schema.clone(), true));
            }
            ("ACTIVATE_VERSION", ..) => {
                self.named(None, &message.stream)
                    .for_each(|it| (it.is_known, it.is_proven, it.has_versions) = (true, true, true));
            }
            ("BATCH", ..) => return Err("it has put records into files; turn its batch_config off".into()),
            ("TRACE", ..) => self.read_trace(&whole()["trace"]),
            ("LOG", ..) if whole()["log"]["level"] == "FATAL" => self.report(&plain(&whole()["log"]["message"])),
            _ => {}
        }
        Ok(())
    }

    fn report(&mut self, error: &str) {
        self.error.get_or_insert_with(|| excerpt(error, 1000));
    }

    fn read_trace(&mut self, trace: &Value) {
        let (status, stream) = (&trace["stream_status"]["status"], &trace["stream_status"]["stream_descriptor"]);
        if trace["type"] == "ERROR" {
            self.report(&["message", "internal_message"].map(|name| plain(&trace["error"][name])).join(" "));
        } else if status == "INCOMPLETE" {
            self.report(&format!("stream {} is incomplete", stream["name"]));
        } else if status == "COMPLETE" {
            self.named(stream["namespace"].as_str(), &plain(&stream["name"])).for_each(|it| it.is_proven = true);
        }
    }

    pub fn has_news(&self) -> bool {
        self.has_new_state || self.streams.iter().any(|stream| stream.count > 0)
    }

    pub fn is_full(&self) -> bool {
        let (count, bytes) = self.streams.iter().fold((0, 0), |sum, it| (sum.0 + it.count, sum.1 + it.records.len()));
        match self.job.paging.size {
            Some(size) => count >= size.get().into() || bytes >= self.job.reply.max_size(),
            None => count >= USUAL_RECORDS || bytes >= USUAL_BYTES,
        }
    }

    /// The records and any new schema, for each of the job's tables.
    pub(crate) fn take_lists(&mut self, is_last: bool) -> (Vec<Records>, Vec<Value>) {
        self.has_new_state = false;
        let needs_proof = is_last && self.job.replaces();
        let take = |stream: &mut Stream| {
            let text = format!("[{}]", stream.records.get(1..).unwrap_or_default());
            stream.records.clear();
            let (count, is_list) = (std::mem::take(&mut stream.count), stream.is_proven || !needs_proof);
            (Records { text, count, is_list, unfilled: Vec::new() }, stream.schema.take())
        };
        self.streams.iter_mut().map(take).unzip()
    }

    /// After a whole run from the start: what is wrong if a stream of the job's never came.
    pub fn lack(&self) -> Option<String> {
        let is_lacking =
            |stream: &&Stream| !stream.is_known && !self.job.paging.ignored().iter().any(|it| it == stream.name);
        let name = self.streams.iter().find(is_lacking)?.name;
        let known = self
            .streams
            .iter()
            .filter(|it| it.is_known)
            .map(|it| it.name)
            .chain(self.left_out.keys().map(String::as_str));
        let known = excerpt(&Vec::from_iter(known).join(", "), 1000);
        Some(format!(
            "it has no stream \"{name}\", and has: {known}; correct stream, or if it is right write paging.ignore = [\"{name}\"]"
        ))
    }

    pub(crate) fn warn(&self, warnings: &mut Warnings) {
        let counts =
            self.left_out.iter().filter(|(_, count)| **count > 0).map(|(name, count)| format!("{count} of {name}"));
        let counts = Some(Vec::from_iter(counts).join(", ")).filter(|counts| !counts.is_empty());
        warnings.raise(
            "streams",
            counts.map(|it| {
                format!("records were left out, since the job does not name their streams: {}", excerpt(&it, 500))
            }),
        );
        let versioned = self.streams.iter().find(|stream| stream.has_versions && !self.job.replaces());
        warnings.raise(
            "versions",
            versioned.map(|it| {
                format!(
                    "the program lists stream \"{}\" anew; to delete the rows that it lacks, write replace = true",
                    it.name
                )
            }),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_with_plain_letters_has_the_same_value() {
        let pieces =
            [r"\uac00", r"\u00e9", r"\u0022", r"\u005c", r"\ud83d\ude00", r"\\", r#"\""#, "uac00", "가", r"\n"];
        let mut random = fastrand::Rng::with_seed(33);
        for _ in 0..2000 {
            let text = String::from_iter((0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]));
            let (record, mut plain) = (format!(r#"{{"{text}": "{text}"}}"#), String::new());
            push_with_plain_letters(&mut plain, &record);
            assert_eq!(plain.parse::<Value>().unwrap(), record.parse::<Value>().unwrap(), "{record}");
            assert!(!plain.contains(r"\u00e9"), "{plain}");
        }
    }
}
