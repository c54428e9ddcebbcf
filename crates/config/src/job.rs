//! `[jobs.X]`.

use std::num::NonZero;

use indexmap::IndexMap;
use readers::files::cutter::{Plan, Rows};
use readers::names::Expected;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::audit::Audit;
use super::before::Step;
use super::cases::{Cases, Corrections, EachCase, Verify};
use super::children::Child;
use super::columns::Columns;
use super::paging::{Paging, Style};
use super::question;
use super::reply::{Fields, Format, List, Places, Reply};
use super::request::Request;
use super::source::Source;
use super::values::{Json, Several};
use crate::template::Template;

pub type Settings = IndexMap<String, Json>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Job {
    #[serde(skip)]
    pub name: String,
    /// Whether its source must give a total. A preset's may be only for the endpoints that have pages.
    #[serde(skip)]
    pub expects_total: bool,
    /// Where a reply has the opaque mark: `since.next`.
    #[serde(skip)]
    pub mark: Option<Places>,
    pub source: Option<String>,
    pub preset: Option<String>,
    pub table: Option<String>,
    pub key: Option<Several<String>>,
    pub columns: Columns,
    #[schemars(with = "super::schema::JobSettings")]
    pub settings: Settings,
    pub partitions: Option<Partitions>,
    #[schemars(with = "Option<super::schema::Windows>")]
    pub windows: Option<Json>,
    pub concurrency: Option<NonZero<u8>>,
    #[schemars(with = "Option<super::schema::Replace>")]
    pub replace: Option<Json>,
    #[schemars(with = "Option<super::schema::Since>")]
    pub since: Option<Json>,
    pub schedule: Option<Json>,
    pub also: Vec<Also>,
    pub children: Vec<Child>,
    pub follows: Option<Several<String>>,
    pub after: Option<Several<String>>,
    pub cases: Option<Cases>,
    pub each_case: Option<EachCase>,
    pub verify: Option<Verify>,
    pub corrections: Option<Corrections>,
    pub audit: Option<Audit>,
    pub before: Vec<Step>,
    pub request: Request,
    pub reply: Reply,
    pub paging: Paging,
}

#[derive(Deserialize)]
#[serde(try_from = "Json")]
pub enum Partitions {
    List(Value),
    Relation(Relation),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Relation {
    pub from: String,
    pub key: Several<String>,
    pub version: Option<String>,
}

impl TryFrom<Json> for Partitions {
    type Error = serde_json::Error;

    fn try_from(Json(value): Json) -> Result<Self, Self::Error> {
        if value.is_array() { Ok(Self::List(value)) } else { serde_json::from_value(value).map(Self::Relation) }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Also {
    name: Option<String>,
    pub table: String,
    #[serde(default)]
    pub records: Places,
    pub stream: Option<String>,
    pub fields: Option<Fields>,
    key: Option<Several<String>>,
    #[serde(default)]
    pub columns: Columns,
    #[serde(default)]
    #[schemars(with = "super::schema::JobSettings")]
    pub(super) settings: Settings,
    #[schemars(with = "Option<super::schema::Replace>")]
    pub(super) replace: Option<Json>,
}

impl Also {
    pub fn name(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.table)
    }

    pub fn list(&self) -> List<'_> {
        List { places: &self.records.0, fields: self.fields.as_ref(), wants_key: self.columns.takes_key(), names: None }
    }
}

/// A table that a job writes, its own or one of `also`, with the arguments of an upsert, as the database takes them.
pub struct Output<'a> {
    pub table: Option<&'a str>,
    pub key: Option<&'a [String]>,
    pub columns: Option<&'a Value>,
    pub settings: Value,
}

impl<'a> Output<'a> {
    pub(super) fn new(
        table: Option<&'a str>,
        key: &'a Option<Several<String>>,
        columns: &'a Columns,
        settings: &Settings,
        replace: &Option<Json>,
    ) -> Self {
        let mut settings: Map<_, _> = settings.iter().map(|(key, value)| (key.clone(), value.0.clone())).collect();
        // One name stands for an array of one.
        let spell =
            |Json(given): &Json| if given.is_string() { Value::Array(vec![given.clone()]) } else { given.clone() };
        settings.extend(replace.iter().map(|given| ("replace".into(), spell(given))));
        Self {
            table,
            key: key.as_ref().map(|key| &key.0[..]),
            columns: columns.rules.as_ref(),
            settings: settings.into(),
        }
    }
}

impl Job {
    /// A job that names no source has one to itself.
    pub fn source_name(&self) -> String {
        self.source.clone().unwrap_or_else(|| format!("job:{}", self.name))
    }

    fn followed(&self) -> &[String] {
        self.follows.as_ref().map_or(&[], |names| &names.0)
    }

    /// The jobs that it follows, and those whose cases it asks about or corrects.
    pub fn awaits(&self) -> impl Iterator<Item = &String> {
        let tracker = self.each_case.iter().map(|each| &each.of);
        self.followed().iter().chain(tracker).chain(self.corrections.iter().map(|corrections| &corrections.of))
    }

    /// Whether the other job must be defined for this one to run.
    pub fn needs(&self, other: &Self) -> bool {
        // What a correction does depends on whether any job asks about its cases.
        let both = other.each_case.as_ref().zip(self.corrections.as_ref());
        self.awaits().any(|name| *name == other.name)
            || both.is_some_and(|(each, corrections)| each.of == corrections.of)
    }

    /// Each template of the job's requests, with the name of the parameter that it fills.
    pub fn request_templates(&self) -> Vec<(&str, &Template)> {
        let first = self.paging.first_template().map(|first| ("first", first));
        self.all_requests().flat_map(Request::templates).chain(first).collect()
    }

    pub fn all_requests(&self) -> impl Iterator<Item = &Request> {
        let others =
            self.verify.iter().map(|verify| &verify.request).chain(self.before.iter().map(|step| &step.request));
        others.chain([&self.request])
    }

    /// Whether what it asks for its list has a variable that begins so.
    pub fn requests(&self, prefix: &str) -> bool {
        let requests = self.before.iter().map(|step| &step.request).chain([&self.request]);
        let templates = requests.flat_map(Request::templates).map(|(_, template)| template);
        templates.chain(self.paging.first_template()).flat_map(Template::variables).any(|name| name.starts_with(prefix))
    }

    /// The value of a member of `since`, in either of its places.
    pub fn since_member(&self, name: &str) -> &Value {
        self.since.as_ref().or(self.settings.get("since")).map_or(&Value::Null, |since| &since.0[name])
    }

    /// The place of the mark is no sign that the list goes on.
    pub(super) fn find_mark(&mut self) {
        self.mark = Places::deserialize(self.since_member("next")).ok();
        if let Some(places) = &self.mark {
            self.paging.ignore.get_or_insert_default().0.extend(places.0.iter().cloned());
        }
    }

    /// A second reading at once would run the program again, or order another export.
    fn confirming_later(&self, replace: &mut Value) {
        if self.request.command.is_some() || !self.before.is_empty() {
            match replace {
                Value::Bool(true) => *replace = json!({"confirm": "next_pass"}),
                Value::Array(_) => *replace = json!({"scope": replace, "confirm": "next_pass"}),
                Value::Object(members) => drop(members.entry("confirm").or_insert("next_pass".into())),
                _ => {}
            }
        }
    }

    pub fn output_of<'a>(&self, also: &'a Also) -> Output<'a> {
        let mut output = Output::new(Some(&also.table), &also.key, &also.columns, &also.settings, &also.replace);
        output.settings.get_mut("replace").into_iter().for_each(|replace| self.confirming_later(replace));
        output
    }

    pub fn output(&self) -> Output<'_> {
        let mut output = Output::new(self.table.as_deref(), &self.key, &self.columns, &self.settings, &self.replace);
        if self.table.is_some() {
            output.settings["source"] = self.source_name().into();
            output.settings["question"] = question::digest(self).into();
        }
        output.settings.get_mut("replace").into_iter().for_each(|replace| self.confirming_later(replace));
        if self.variables().any(|name| name == "now") {
            output.settings["now"] = true.into();
        }
        for (setting, value) in [("since", &self.since), ("schedule", &self.schedule)] {
            value.iter().for_each(|value| output.settings[setting] = value.0.clone());
        }
        if self.mark.is_none() && self.request_templates().iter().any(|(_, template)| template.drops_zone_of("since")) {
            match &mut output.settings["since"] {
                Value::Object(since) => drop(since.entry("wall_clock").or_insert(true.into())),
                column => *column = json!({"column": column, "wall_clock": true}),
            }
        }
        if self.paging.ignore.is_some() {
            output.settings["paging_ignore"] = self.paging.ignored().into();
        }
        // A page for people shows a pinned row twice, and not alike.
        if self.reply.format() == Format::Html && !self.settings.contains_key("on_key_clash") {
            output.settings["on_key_clash"] = "last".into();
        }
        if self.after.is_some() {
            output.settings["followup"] = true.into();
        }
        if self.follows.is_some() {
            output.settings["follows"] = self.followed().into();
        }
        if let Some(each_case) = &self.each_case {
            output.settings["each_case"] = each_case.of.clone().into();
        }
        if let Some(corrections) = &self.corrections {
            output.settings["corrects"] = corrections.of.clone().into();
        }
        if let Some(Audit { scope, published, stale_after, .. }) = &self.audit {
            for (setting, value) in
                [("audit_scope", scope), ("audit_published", published), ("audit_stale_after", stale_after)]
            {
                value.iter().for_each(|value| output.settings[setting] = value.0.clone());
            }
        }
        output
    }

    pub fn list(&self) -> List<'_> {
        List { wants_key: self.columns.takes_key(), ..self.reply.list() }
    }

    /// Its own table, and then those of `also`.
    pub fn outputs(&self) -> impl Iterator<Item = Output<'_>> {
        std::iter::once(self.output()).chain(self.also.iter().map(|also| self.output_of(also)))
    }

    pub fn has_since(&self) -> bool {
        self.since.is_some() || self.settings.contains_key("since")
    }

    /// Takes what it does not say itself from its source.
    pub(super) fn inherit(&mut self, source: &Source) {
        let defaults = &source.defaults;
        for (setting, value) in &defaults.settings {
            self.settings.entry(setting.clone()).or_insert_with(|| value.clone());
        }
        if self.table.is_none() {
            return;
        }
        self.request.fill(&defaults.request);
        if self.request.command.is_some() {
            (self.request.query, self.request.headers) = Default::default();
        }
        // An export beside an API has nothing of the API's replies.
        let is_export = self
            .reply
            .format
            .is_some_and(|own| own != defaults.reply.format() && (own.has_rows() || own.is_protocol()));
        if !is_export && self.request.file.is_none() {
            self.paging.fill(&defaults.paging);
        }
        if !is_export {
            self.reply.fill(&defaults.reply);
        }
    }

    /// Values that people read have no types, and are written as their writer is used to.
    pub(super) fn infer_from_text(&mut self) {
        if matches!(self.reply.format(), Format::Csv | Format::Xlsx | Format::Html) {
            for settings in self.also.iter_mut().map(|also| &mut also.settings).chain([&mut self.settings]) {
                settings.entry("infer".into()).or_insert(Json(true.into()));
            }
        }
    }

    /// Whether its reply is a run of rows, which is cut into pages as it is read.
    pub fn is_streamed(&self) -> bool {
        let reply = &self.reply;
        let looks_inside = [&reply.envelope, &reply.total, &reply.records].iter().any(|places| places.is_some())
            || reply.format() == Format::Jsonl
                && (reply.names.is_some() || reply.rules.iter().any(|rule| rule.at.is_some()));
        let has_more_lists = !self.also.is_empty() || self.corrections.is_some();
        reply.format().has_rows() && self.has_one_reply() && !looks_inside && !has_more_lists
    }

    /// How to cut its rows into pages.
    pub fn plan(&self, expected: &Expected) -> Plan {
        let rows = match (self.reply.format(), self.reply.layout(expected)) {
            (Format::Csv, layout) => Rows::Csv(layout),
            (Format::Xlsx, layout) => Rows::Workbook(layout),
            _ => Rows::JsonLines { max_depth: self.reply.max_depth() },
        };
        Plan {
            rows,
            limits: self.reply.limits(),
            label: None,
            page_size: self.paging.size.map(|it| it.get().into()),
            to_skip: 0,
        }
    }

    fn has_one_reply(&self) -> bool {
        self.paging.style() == Style::None && self.each_case.is_none()
    }

    /// Whether each partition is one file, which may be packed and need not be read again until it changes.
    pub fn reads_files(&self) -> bool {
        let path = self.request.url.as_ref().and_then(|url| url.source.split('?').next()).unwrap_or_default();
        let is_packed =
            self.reply.member.is_some() || [".gz", ".zip"].iter().any(|end| path.to_lowercase().ends_with(end));
        let is_file = self.request.file.is_some() || self.is_streamed() || self.has_one_reply() && is_packed;
        is_file && self.request.command.is_none()
    }

    /// Whether another crawler fills its table.
    pub fn is_only_audited(&self) -> bool {
        self.audit.as_ref().is_some_and(|audit| audit.only)
    }

    pub fn column_templates(&self) -> impl Iterator<Item = &Template> {
        let others = self.also.iter().map(|also| &also.columns).chain(self.children.iter().map(|child| &child.columns));
        others.chain([&self.columns]).flat_map(|columns| &columns.templates)
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let requested = self.request_templates().into_iter().map(|(_, template)| template);
        requested
            .chain(self.column_templates())
            .chain(self.corrections.iter().flat_map(Corrections::templates))
            .flat_map(Template::variables)
    }

    /// The columns that `{partition.COLUMN}` asks for.
    pub fn partition_columns(&self) -> Vec<&str> {
        let scope = self.audit.iter().flat_map(Audit::variables);
        self.variables().chain(scope).filter_map(|name| name.strip_prefix("partition.")).collect()
    }
}
