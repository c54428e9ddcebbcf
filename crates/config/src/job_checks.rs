//! What can be wrong with a job, and at which of its keys.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::auth::Auth;
use super::children::Child;
use super::job::{Job, Partitions};
use super::mistake::{At, Checked, Mistake};
use super::paging::Style;
use super::reply::{Class, Format};
use super::source::Source;
use super::values::plain;

static COPY_BY_CLIENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)\bcopy\b[^;]*\b(from|to)\s+std(in|out)\b").unwrap());

impl Job {
    pub(super) fn validate(&self) -> Checked {
        let own =
            ["source", "replace", "follows", "followup", "each_case", "corrects", "question", "paging_ignore", "now"];
        if let Some(key) = own.into_iter().find(|key| self.settings.contains_key(*key)) {
            let problem = format!("\"{key}\" does not go in settings; it comes from a key of the job itself");
            return Err(Mistake::new(&format!("settings.{key}"), problem));
        } else if self.follows.is_some() && self.after.is_none() {
            return Err(Mistake::new("follows", "\"follows\" needs \"after\", the statement to run"));
        } else if self.after.iter().flat_map(|statements| &statements.0).any(|it| COPY_BY_CLIENT.is_match(it)) {
            return Err(Mistake::new("after", "COPY cannot use STDIN or STDOUT here; name a file of the server"));
        } else if self.table.is_none() {
            let is_followup = self.follows.is_some() && self.request.url.is_none() && self.request.command.is_none();
            return if is_followup { Ok(()) } else { Err("\"table\" is missing".into()) };
        }
        self.validate_before()?;
        self.request.validate().at("request")?;
        self.reply.validate().at("reply")?;
        self.validate_program()?;
        self.reply.validate_places(&self.mark).at("since.next")?;
        if !self.since_member("next").is_null() && self.mark.is_none() && !self.reply.format().is_protocol() {
            return Err(Mistake::new(
                "since.next",
                "since.next is the place of the mark in a reply, such as \"/last_seq\"",
            ));
        }
        self.paging.validate(&self.reply, |prefix| self.requests(prefix)).at("paging")?;
        if self.reply.format() == Format::Xlsx && !self.is_streamed() {
            let problem =
                "a workbook is one file of rows, so the job takes no paging, total, also, each_case or corrections";
            return Err(Mistake::new("reply.format", problem));
        }
        self.validate_variables()?;
        self.validate_verify().at("verify")?;
        if let Some(corrections) = &self.corrections {
            self.reply.validate_lists(corrections.records.as_ref()).at("corrections.records")?;
        }
        self.validate_listed_columns().at("partitions")?;
        (0..self.children.len()).try_for_each(|index| self.validate_child(index).at(&format!("children.{index}")))?;
        (0..self.also.len()).try_for_each(|index| self.validate_also(index).at(&format!("also.{index}")))
    }

    pub(super) fn validate_logins(&self, source: &Source) -> Checked {
        let has_token =
            matches!(self.request.auth.as_ref().or(source.auth.as_ref()), Some(Auth::Oauth2(_) | Auth::Login(_)));
        if !has_token
            && self.request.url.is_some()
            && self.reply.rules.iter().any(|rule| rule.then == Some(Class::Login))
        {
            return Err(Mistake::new("reply.rules", "a rule with then = \"login\" needs auth.login or auth.oauth2"));
        }
        Ok(())
    }

    fn validate_variables(&self) -> Checked {
        let each_case = self.each_case.is_some();
        if each_case && self.audit.is_some() {
            return Err(Mistake::new("audit", "a job with each_case has no list to audit"));
        } else if each_case && (self.windows.is_some() || self.partitions.is_some()) {
            return Err(Mistake::new(
                "each_case",
                "a job with each_case has its groups for partitions, and no windows",
            ));
        }
        let has_files = self.request.file.is_some();
        let is_divided = each_case || self.windows.is_some() || self.partitions.is_some() || self.has_since();
        if has_files && (is_divided || self.paging.style() != Style::None) {
            let problem =
                "each file is a partition, so the job takes no partitions, windows, since, each_case or paging";
            return Err(Mistake::new("request.file", problem));
        } else if self.has_since() != self.requests("since")
            && ["next", "order"].iter().all(|it| self.since_member(it).is_null())
        {
            return Err(match self.has_since() {
                true => Mistake::new("since", "the job has since, and its request has no {since}"),
                false => "{since} needs \"since\", the column that it follows".into(),
            });
        }
        let start = plain(self.since_member("start"));
        if self.mark.is_some() && self.replaces() && !["", "0", "*"].contains(&&*start) {
            let problem = "replace would delete the rows from before since.start; leave that out, or make it 0";
            return Err(Mistake::new("since.start", problem));
        }
        for (prefix, key, is_given) in [
            ("window", "windows", self.windows.is_some()),
            ("partition", "partitions", self.partitions.is_some()),
            ("case", "each_case", each_case),
        ] {
            let is_unfilled = |name: &&str| {
                !(is_given || (each_case || has_files) && *name == "partition") && name.starts_with(prefix)
            };
            if is_given && !self.requests(prefix) {
                let problem = format!("the job has {key}, and its request has no {{{prefix}...}} to tell them apart");
                return Err(Mistake::new(key, problem));
            } else if let Some(name) = self.variables().find(is_unfilled) {
                return Err(format!("{{{name}}} needs \"{key}\"").into());
            }
        }
        Ok(())
    }

    fn validate_verify(&self) -> Checked {
        let Some(verify) = &self.verify else { return Ok(()) };
        (verify.request.validate().at("request").and(verify.reply.validate().at("reply")))
            .map_err(|mistake| Mistake { problem: format!("verify: {mistake}"), ..mistake })?;
        if self.each_case.is_none() || !verify.reply.rules.iter().any(|rule| rule.then == Some(Class::Absent)) {
            return Err("\"verify\" needs \"each_case\", and a reply rule that gives \"absent\"".into());
        }
        Ok(())
    }

    fn validate_listed_columns(&self) -> Checked {
        let Some(Partitions::List(Value::Array(items))) = &self.partitions else { return Ok(()) };
        let is_missing = |column: &&str| items.iter().all(|item| item["columns"].get(column).is_none());
        match self.partition_columns().into_iter().find(is_missing) {
            Some(column) if !items.is_empty() => Err(format!("no partition has a column \"{column}\"").into()),
            _ => Ok(()),
        }
    }

    fn validate_also(&self, index: usize) -> Checked {
        let also = &self.also[index];
        if self.also[..index].iter().any(|earlier| earlier.name() == also.name()) {
            return Err(format!("two of \"also\" are called \"{}\"; give each a name", also.name()).into());
        }
        if also.records.0.is_empty() && !self.reply.format().is_protocol() {
            return Err("a table of \"also\" needs \"records\", the place of its list".into());
        }
        self.reply.validate_lists(Some(&also.records)).at("records")?;
        self.reply.validate_fields(&also.fields).at("fields")
    }

    /// The key that a message of the database speaks of. It is empty if that cannot be told.
    pub(super) fn key_named_in(&self, message: &str) -> Vec<String> {
        let names = |kind: &str, name: &str| message.contains(&format!("{kind} \"{name}\""));
        let numbered =
            |key: &'static str, count| (0..count).map(move |index: usize| vec![key.to_owned(), index.to_string()]);
        let places = std::iter::once(Vec::new()).chain(numbered("also", self.also.len()));
        let places = places.chain(numbered("children", self.children.len()));
        if message.contains("in since") {
            return vec!["since".into()];
        }
        let is_linked = |child: &Child| {
            let mut columns = child.parent.iter().flat_map(|(own, of_parent)| [own, of_parent]);
            names("child", child.name())
                || message.contains("in parent") && columns.any(|column| names("column", column))
        };
        if let Some(index) = self.children.iter().position(is_linked) {
            return vec!["children".into(), index.to_string(), "parent".into()];
        }
        for (place, output) in places.zip(self.outputs().chain(self.children.iter().map(Child::output))) {
            let within = |key: &[&str]| place.iter().cloned().chain(key.iter().map(|&step| step.into())).collect();
            let mut columns = output.columns.and_then(Value::as_object).into_iter().flat_map(|rules| rules.keys());
            let mut settings = output.settings.as_object().into_iter().flat_map(|settings| settings.keys());
            let table = output.table.unwrap_or_default();
            if let Some(setting) = settings.find(|setting| names("setting", setting)) {
                let is_own_key =
                    ["replace", "since", "schedule"].contains(&&**setting) && !self.settings.contains_key(setting);
                return if is_own_key { within(&[setting]) } else { within(&["settings", setting]) };
            } else if let Some(column) = columns.find(|column| names("column", column)) {
                return within(&["columns", column]);
            } else if output.key.is_some() && message.contains("unique index") && message.contains(table) {
                return within(&["key"]);
            } else if names("relation", table) || message.starts_with(&format!("table {table} does not exist")) {
                return within(&["table"]);
            }
        }
        let key: &[&str] = match message {
            _ if message.starts_with("request.file") => &["request", "file"],
            _ if message.contains("time zone") => &["settings", "time_zone"],
            _ if message.starts_with("\"after\"") => &["after"],
            _ if self
                .windows
                .as_ref()
                .and_then(|windows| windows.0.as_object())
                .is_some_and(|keys| keys.keys().any(|key| names("setting", key))) =>
            {
                &["windows"]
            }
            _ => &[],
        };
        key.iter().map(|&step| step.into()).collect()
    }
}
