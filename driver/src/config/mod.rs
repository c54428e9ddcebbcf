//! The configuration file.

pub mod audit;
pub mod cases;
pub mod checks;
mod columns;
mod file;
pub mod guard;
pub mod job;
pub mod pick;
mod preset;
pub mod relay;
pub mod reply;
pub mod request;
pub mod source;
pub mod template;
pub mod values;

use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use self::cases::EachCase;
use self::checks::Checks;
use self::file::File;
use self::guard::Guard;
use self::job::Job;
use self::preset::Preset;
use self::relay::Relay;
use self::reply::Style;
use self::source::Source;
use crate::base::exit::BadConfig;
use crate::base::secrets;
use crate::config::template::{Place, Template, environment};

pub const DEFAULT_PATH: &str = "intake.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(skip)]
    file: File,
    database: Database,
    pub guard: Guard,
    sources: IndexMap<Spanned<String>, Source>,
    jobs: IndexMap<Spanned<String>, Job>,
    pub checks: IndexMap<Spanned<String>, Checks>,
    pub relay: IndexMap<Spanned<String>, Relay>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Database {
    url: Option<Template>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, BadConfig> {
        let file = File::read(path)?;
        let mut config: Self = file.parse()?;
        for (name, job) in &mut config.jobs {
            (job.name, job.offset) = (name.get_ref().clone(), name.span().start);
            let invalid = |message: String| file.error(name.span().start, &format!("job \"{name}\": {message}"));
            if let Some(source) = job.source.as_deref().filter(|source| !config.sources.contains_key(*source)) {
                return Err(invalid(format!("there is no [sources.{source}]")));
            }
            let source = config.sources.entry(Spanned::new(name.span(), job.source_name())).or_default();
            if let Some(verify) = &mut job.verify {
                verify.request.fill(&job.request.manners());
            }
            job.expects_total = job.reply.total.is_some();
            if let Some(preset) = &job.preset {
                let preset = Preset::load(preset, &file, job.offset)?;
                source.fill(&preset.source);
                job.request.fill(&preset.request);
                job.reply.fill(&preset.reply);
                job.paging.fill(&preset.paging);
                if let Some(verify) = &mut job.verify {
                    verify.request.fill(&preset.request);
                    verify.reply.fill(&preset.reply);
                }
            }
            job.expects_total |= job.reply.total.is_some() && job.paging.style() != Style::None;
            job.validate().map_err(invalid)?;
        }
        config.file = file;
        (0..config.jobs.len()).try_for_each(|index| config.link_cases(index))?;
        for probe in &config.guard.probes {
            let at = config.file.text.find(&probe.url.source).unwrap_or(0);
            probe.request().validate().map_err(|message| config.file.error(at, &format!("probe: {message}")))?;
        }
        for (name, checks) in &config.checks {
            checks.validate().map_err(|problem| config.refused_section("checks", name, &problem))?;
        }
        Ok(config)
    }

    /// Fits a job's `each_case` and `corrections` to the `cases` of the job that they name.
    fn link_cases(&mut self, index: usize) -> Result<(), BadConfig> {
        let (name, offset) = (self.jobs[index].name.clone(), self.jobs[index].offset);
        let invalid = |problem: String| self.file.error(offset, &format!("job \"{name}\": {problem}"));
        let untracked = |of: &str| invalid(format!("this file has no job \"{of}\" with \"cases\""));
        if let Some(EachCase { of, group }) = self.jobs[index].each_case.clone() {
            let cases = self.jobs.get_mut(&*of).and_then(|job| job.cases.as_mut()).ok_or_else(|| untracked(&of))?;
            match (group, cases.settings.0["group"].as_str()) {
                (Some(group), Some(other)) if group != other => {
                    return Err(invalid(format!("the cases of \"{of}\" are grouped by \"{other}\"")));
                }
                (Some(group), None) if cases.settings.0.is_object() || cases.settings.0.is_null() => {
                    cases.settings.0["group"] = group.into()
                }
                _ => {}
            }
        }
        let Some(of) = self.jobs[index].corrections.as_ref().map(|corrections| corrections.of.clone()) else {
            return Ok(());
        };
        let key =
            self.jobs.get(&*of).and_then(|job| job.cases.as_ref()).ok_or_else(|| untracked(&of))?.case_key.0.clone();
        let parts = &mut self.jobs[index].corrections.as_mut().expect("found above").case;
        if parts.len() != key.len() || !key.iter().all(|column| parts.contains_key(column)) {
            return Err(invalid(format!("corrections.case must have exactly: {}", key.join(", "))));
        }
        parts.sort_by_cached_key(|column, _| key.iter().position(|part| part == column));
        Ok(())
    }

    pub fn database_url(&self) -> Result<String, BadConfig> {
        let Some(url) = &self.database.url else { return Ok(String::new()) };
        self.prepare(vec![("database", url)])?;
        let place = if url.source.starts_with("postgres") { Place::Url } else { Place::Value };
        url.expand(place)
            .map_err(|error| self.file.error(self.file.text.find("[database]").unwrap_or(0), &error.to_string()))
    }

    pub fn source(&self, job: &Job) -> &Source {
        &self.sources[&*job.source_name()]
    }

    pub fn unused_sources(&self) -> impl Iterator<Item = &String> {
        self.sources.keys().map(Spanned::get_ref).filter(|name| self.jobs().all(|job| job.source_name() != **name))
    }

    /// How many of the job's partitions are fetched at once.
    pub fn concurrency(&self, job: &Job) -> usize {
        job.concurrency.map_or(if self.source(job).has_rate() { 4 } else { 1 }, |count| count.get().into())
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values()
    }

    pub fn job(&self, name: &str) -> Result<&Job, BadConfig> {
        self.jobs.get(name).ok_or_else(|| {
            let names: Vec<_> = self.jobs().map(|job| &*job.name).collect();
            BadConfig(format!("{} has no job \"{name}\"; it has: {}", self.file.path.display(), names.join(", ")))
        })
    }

    /// The named jobs or, with no names, all of them: in the file's order, but followers last.
    pub fn select(&self, names: &[String]) -> Result<Vec<&Job>, BadConfig> {
        if self.jobs.is_empty() {
            return Err(BadConfig(format!("{} has no [jobs.NAME]", self.file.path.display())));
        } else if !names.is_empty() {
            return names.iter().map(|name| self.job(name)).collect();
        }
        let mut jobs: Vec<_> = self.jobs().collect();
        jobs.sort_by_key(|job| job.follows.is_some());
        Ok(jobs)
    }

    /// Checks that the environment has what a job's requests need.
    pub fn prepare_job(&self, job: &Job) -> Result<(), BadConfig> {
        self.prepare([job.request_templates(), self.source(job).templates()].concat())
    }

    pub fn prepare_guard(&self) -> Result<(), BadConfig> {
        self.guard.probes.iter().try_for_each(|probe| self.prepare(probe.request().templates()))
    }

    /// Also learns which values are credentials, including those written into the file.
    pub fn prepare(&self, templates: Vec<(&str, &Template)>) -> Result<(), BadConfig> {
        for (parameter, template) in templates {
            let is_credential = secrets::names_a_credential(parameter);
            for name in template.environment_names() {
                let mark = format!("${{{name}}}");
                let value = environment(name)
                    .map_err(|error| self.file.error(self.file.text.find(&mark).unwrap_or(0), &error.to_string()))?;
                let named = |(key, _): (&str, &str)| secrets::names_a_credential(key.trim_end_matches('='));
                secrets::register(&mark, &value, is_credential || template.source.split_once(&mark).is_some_and(named));
            }
            match template.expand(Place::Value) {
                Ok(value) if is_credential && !template.source.contains("${") => {
                    secrets::register(&format!("<{parameter}>"), &value, true);
                }
                _ => {}
            }
            let spelled = template.expand(Place::Url).unwrap_or_else(|_| template.source.clone());
            if let Some(url) = url::Url::parse(&spelled).ok().filter(|_| parameter != "database") {
                secrets::register("<password>", url.password().unwrap_or_default(), true);
                for (key, value) in url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('=')) {
                    if secrets::names_a_credential(key) && !value.contains('{') {
                        secrets::register(&format!("<{key}>"), value, true);
                    }
                }
            }
        }
        Ok(())
    }

    /// The database has refused a job's definition. Points at the setting that it names, or else at the job.
    pub fn refused(&self, job: &Job, message: &str) -> BadConfig {
        let setting = job.settings.keys().find(|key| message.contains(&format!("setting \"{key}\"")));
        let named = format!("job \"{}\"", job.name);
        let message = if message.starts_with(&named) { message.into() } else { format!("{named}: {message}") };
        self.file.error(setting.map_or(job.offset, |key| key.span().start), &message)
    }

    pub fn refused_source(&self, job: &Job, message: &str) -> BadConfig {
        let (name, _) = self.sources.get_key_value(&*job.source_name()).expect("every job has a source");
        self.refused_section("source", name, message)
    }

    pub fn refused_section(&self, kind: &str, name: &Spanned<String>, message: &str) -> BadConfig {
        self.file.error(name.span().start, &format!("{kind} \"{name}\": {message}"))
    }

    /// The named `[kind.NAME]` sections or, with no names, all of them.
    pub fn sections<'a, T>(
        &self,
        kind: &str,
        all: &'a IndexMap<Spanned<String>, T>,
        names: &[String],
    ) -> Result<Vec<(&'a Spanned<String>, &'a T)>, BadConfig> {
        let missing = |name: &str| BadConfig(format!("{} has no [{kind}.{name}]", self.file.path.display()));
        match names {
            [] if all.is_empty() => Err(missing("NAME")),
            [] => Ok(all.iter().collect()),
            _ => names.iter().map(|name| all.get_key_value(&**name).ok_or_else(|| missing(name))).collect(),
        }
    }
}
