//! `request.command`, and the jobs whose programs speak Singer's or Airbyte's protocol.

use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserialize, Deserializer, SeqAccess, Visitor};
use serde_json::{Value, json};

use super::job::Job;
use super::mistake::{Checked, Mistake};
use super::paging::Style;
use super::reply::Format;
use super::template::Template;
use super::values::Json;

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "ash"];

struct Arguments;

impl<'de> Visitor<'de> for Arguments {
    type Value = Option<Vec<Template>>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(r#"a command as a list, since no shell splits it: ["cat", "file"]"#)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Some)
    }
}

pub(super) fn read<'de, D: Deserializer<'de>>(given: D) -> Result<Option<Vec<Template>>, D::Error> {
    given.deserialize_seq(Arguments)
}

pub(super) fn validate(command: &[Template]) -> Checked {
    let has_variable = |argument: &Template| argument.variables().any(|name| !name.ends_with("_file"));
    let is_shell = |argument: &Template| SHELLS.contains(&argument.source.rsplit('/').next().unwrap_or_default());
    let is_script =
        |pair: &[Template]| pair[0].source.starts_with('-') && pair[0].source.ends_with('c') && has_variable(&pair[1]);
    match command.first() {
        None => Err("request.command needs a program".into()),
        Some(program) if program.variables().next().is_some() => Err("only this file can name a program, so it takes no {variable}".into()),
        _ if command.iter().any(is_shell) && command.windows(2).any(is_script) => {
            Err(r#"a shell would run what the {variable} holds; pass it after the script, as in ["sh", "-c", 'cat "$1"', "sh", "{partition}"]"#.into())
        }
        _ => Ok(()),
    }
}

fn without_schema(table: &str) -> &str {
    table.rsplit('.').next().unwrap_or_default().trim_matches('"')
}

impl Job {
    /// For its own table, and then for each of `also`. A stream has its table's name unless it is given.
    pub fn streams(&self) -> Vec<&str> {
        let own = (&self.reply.stream, self.table.as_deref().unwrap_or_default());
        let all = std::iter::once(own).chain(self.also.iter().map(|also| (&also.stream, &*also.table)));
        all.filter(|_| self.reply.format().is_protocol())
            .map(|(stream, table)| stream.as_deref().unwrap_or(without_schema(table)))
            .collect()
    }

    /// Whether a program's output is cut into pages as it comes.
    pub fn flows(&self) -> bool {
        self.request.command.is_some() && (self.is_streamed() || self.reply.format().is_protocol())
    }

    pub fn has_digest(&self) -> bool {
        let mut all = self.also.iter().map(|also| &also.columns).chain([&self.columns]);
        all.any(|columns| json!(columns.rules).to_string().contains(r#""$digest""#))
    }

    pub fn replaces(&self) -> bool {
        self.also.iter().map(|also| &also.replace).chain([&self.replace]).flatten().any(|replace| replace.0 != false)
    }

    /// A program's state is the job's mark, and its records are whole.
    pub(super) fn speak_protocol(&mut self) {
        let tombstone = match self.reply.format() {
            Format::Singer => "_sdc_deleted_at",
            Format::Airbyte => "_ab_cdc_deleted_at",
            _ => return,
        };
        if self.requests("state_file")
            && (self.since.is_some() || !self.replaces())
            && let Value::Object(since) = &mut self.since.get_or_insert(Json(json!({}))).0
        {
            since.entry("next").or_insert(true.into());
            // Most taps begin at their bookmark, and not after it.
            since.entry("overlaps").or_insert(true.into());
        }
        self.paging.ignore.get_or_insert_default().0.push(tombstone.into());
        let further = self.also.iter_mut().map(|also| &mut also.settings);
        for settings in further.chain([&mut self.settings]) {
            settings.entry("delete_when".into()).or_insert(Json(json!({tombstone: {"exists": true}})));
            settings.entry("on_absent".into()).or_insert(Json("clear".into()));
            settings.entry("on_key_clash".into()).or_insert(Json("last".into()));
        }
    }

    pub(super) fn validate_program(&self) -> Checked {
        let (format, reply) = (self.reply.format(), &self.reply);
        if !format.is_protocol() {
            let has_stream = reply.stream.is_some() || self.also.iter().any(|also| also.stream.is_some());
            return match has_stream || self.requests("state_file") || self.requests("catalog_file") {
                true => {
                    Err(r#"stream, {state_file} and {catalog_file} need reply.format = "singer" or "airbyte""#.into())
                }
                false => Ok(()),
            };
        }
        let Some(command) = &self.request.command else {
            return Err(Mistake::new(
                "reply.format",
                "a protocol is spoken by a program, so the job needs request.command",
            ));
        };
        let has_places = [&reply.records, &reply.total, &reply.envelope].iter().any(|places| places.is_some())
            || self.also.iter().any(|also| !also.records.0.is_empty());
        let is_paged = self.paging.style() != Style::None || self.each_case.is_some() || self.corrections.is_some();
        if has_places || is_paged || !reply.rules.is_empty() {
            return Err(Mistake::new(
                "reply.format",
                "a program's streams are named by stream, and take no records, total, rules, paging, each_case or corrections",
            ));
        } else if self.requests("catalog_file") != (format == Format::Airbyte)
            || format == Format::Airbyte && !command.iter().any(|argument| argument.source == "read")
        {
            let example = r#"["source-x", "read", "--config", "x.json", "--catalog", "{catalog_file}", "--state", "{state_file}"]"#;
            return Err(Mistake::new(
                "request.command",
                format!("an Airbyte source, and no other program, is run as {example}"),
            ));
        }
        Ok(())
    }
}
