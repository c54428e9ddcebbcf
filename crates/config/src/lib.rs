//! The driver's configuration file: its keys, their checks and their templates.

pub mod amendment;
pub mod audit;
pub mod auth;
pub mod before;
pub mod cases;
pub mod checks;
pub mod children;
pub mod columns;
pub mod credentials;
pub mod digests;
mod file;
#[cfg(test)]
mod fuzz;
pub mod guard;
pub mod job;
mod job_checks;
pub mod literals;
mod mistake;
pub mod new_job;
pub mod paging;
pub mod preset;
mod programs;
mod question;
pub mod relay;
pub mod reply;
pub mod request;
pub mod schema;
mod schema_comments;
pub mod secrecy;
pub mod serve;
pub mod source;
pub mod template;
pub mod urls;
pub mod values;

use std::path::Path;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use self::cases::EachCase;
use self::checks::Checks;
use self::file::File;
use self::guard::Guard;
use self::job::Job;
use self::literals::Literals;
pub use self::mistake::BadConfig;
use self::mistake::Mistake;
use self::paging::Style;
use self::preset::Preset;
use self::relay::Relay;
use self::secrecy::{Secrecy, Secret};
use self::serve::Serve;
use self::source::Source;
use crate::template::{Place, Template, environment};
use crate::urls::check_proxy;

/// That of a section, with its place in the file.
pub type Name = Spanned<String>;

pub const DEFAULT_PATH: &str = "intake.toml";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(skip)]
    file: File,
    database: Database,
    pub guard: Guard,
    pub serve: Serve,
    #[schemars(with = "IndexMap<String, Source>")]
    sources: IndexMap<Name, Source>,
    #[schemars(with = "IndexMap<String, Job>")]
    jobs: IndexMap<Name, Job>,
    #[schemars(with = "IndexMap<String, Checks>")]
    pub checks: IndexMap<Name, Checks>,
    #[schemars(with = "IndexMap<String, Relay>")]
    pub relay: IndexMap<Name, Relay>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Database {
    url: Option<Template>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, BadConfig> {
        Self::of(File::read(path)?)
    }

    /// That of a file which is yet to be written.
    pub fn empty(path: &Path) -> Self {
        Self { file: File { path: path.into(), text: String::new() }, ..Self::default() }
    }

    fn of(file: File) -> Result<Self, BadConfig> {
        let mut config: Self = file.parse()?;
        for (name, source) in &mut config.sources {
            source.settle().map_err(|Mistake { key, problem }| {
                let key = [vec!["sources".into(), name.get_ref().clone()], key].concat();
                file.error_at(&key, &format!("source \"{name}\": {problem}"))
            })?;
        }
        for (name, job) in &mut config.jobs {
            job.name.clone_from(name.get_ref());
            let invalid = |mistake| in_job(&file, name.get_ref(), mistake);
            if let Some(source) = job.source.as_deref().filter(|source| !config.sources.contains_key(*source)) {
                return Err(invalid(Mistake::new("source", format!("there is no [sources.{source}]"))));
            }
            let source = config.sources.entry(Spanned::new(name.span(), job.source_name())).or_default();
            job.expects_total = job.reply.total.is_some();
            job.inherit(source);
            if let Some(verify) = &mut job.verify {
                verify.own_headers = verify.request.headers.keys().map(|name| name.to_lowercase()).collect();
                verify.request.fill(&job.request.manners());
            }
            if let Some(preset) = &job.preset {
                let preset = Preset::load(preset, &file, &job.name)?;
                source.fill(&preset.source);
                job.request.fill(&preset.request);
                job.reply.fill(&preset.reply);
                job.paging.fill(&preset.paging);
                if let Some(verify) = &mut job.verify {
                    verify.request.fill(&preset.request);
                    verify.reply.fill(&preset.reply);
                }
            }
            job.infer_from_text();
            if let Some(base) = source.url.as_ref().filter(|_| job.table.is_some()) {
                job.request.go_under(base);
                job.verify.iter_mut().for_each(|verify| verify.request.go_under(base));
            }
            job.settle_requests(source);
            job.speak_protocol();
            job.find_mark();
            job.expects_total |= job.reply.total.is_some() && job.paging.style() != Style::None;
            job.validate().and(job.validate_logins(source)).map_err(invalid)?;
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
        let name = self.jobs[index].name.clone();
        let invalid = |key, problem: String| in_job(&self.file, &name, Mistake::new(key, problem));
        let untracked = |key, of: &str| invalid(key, format!("this file has no job \"{of}\" with \"cases\""));
        if let Some(EachCase { of, group }) = self.jobs[index].each_case.clone() {
            let cases = self
                .jobs
                .get_mut(&*of)
                .and_then(|job| job.cases.as_mut())
                .ok_or_else(|| untracked("each_case.of", &of))?;
            match (group, cases.settings.0["group"].as_str()) {
                (Some(group), Some(other)) if group != other => {
                    return Err(invalid(
                        "each_case.group",
                        format!("the cases of \"{of}\" are grouped by \"{other}\""),
                    ));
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
        let key = self
            .jobs
            .get(&*of)
            .and_then(|job| job.cases.as_ref())
            .ok_or_else(|| untracked("corrections.of", &of))?
            .case_key
            .0
            .clone();
        let parts = &mut self.jobs[index].corrections.as_mut().expect("found above").case;
        if parts.len() != key.len() || !key.iter().all(|column| parts.contains_key(column)) {
            return Err(invalid("corrections.case", format!("corrections.case must have exactly: {}", key.join(", "))));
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

    /// Where the paths in the file begin.
    pub fn directory(&self) -> &Path {
        self.file.path.parent().unwrap_or(Path::new(""))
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

    fn templates<'a>(&'a self, job: &'a Job) -> Vec<(&'a str, &'a Template)> {
        [job.request_templates(), self.source(job).templates()].concat()
    }

    /// Checks that the environment has what a job's requests need.
    pub fn prepare_job(&self, job: &Job) -> Result<(), BadConfig> {
        self.prepare(self.templates(job))?;
        job.all_requests().for_each(Literals::register);
        Ok(())
    }

    pub fn prepare_guard(&self) -> Result<(), BadConfig> {
        self.guard.probes.iter().try_for_each(|probe| self.prepare(probe.request().templates()))
    }

    /// Also learns which values are secrets, including those written into the file.
    pub fn prepare(&self, templates: Vec<(&str, &Template)>) -> Result<(), BadConfig> {
        let near = |text: &str, problem: &str| self.file.error(self.file.text.find(text).unwrap_or(0), problem);
        for (parameter, template) in templates {
            secrecy::find(parameter, template).iter().for_each(Secret::register);
            for name in template.environment_names() {
                environment(name).map_err(|error| near(&format!("${{{name}}}"), &error.to_string()))?;
            }
            if parameter == source::PROXY {
                let url = template.expand(Place::Url).map_err(|error| error.to_string());
                url.and_then(|url| check_proxy(&url)).map_err(|problem| near(&template.source, &problem))?;
            }
        }
        Ok(())
    }

    /// Those that this job's own requests carry, and so that its source could send back.
    pub fn credentials(&self, job: &Job) -> Vec<Secret> {
        let sent = self.templates(job).into_iter().filter(|(name, _)| *name != source::PROXY);
        let found = sent.flat_map(|(name, template)| secrecy::find(name, template));
        found.filter(|secret| secret.secrecy == Secrecy::Credential).collect()
    }

    /// The database has refused a job's definition. Points at the key that it speaks of, or else at the job.
    pub fn refused(&self, job: &Job, message: &str) -> BadConfig {
        let key = job.key_named_in(message);
        in_job(&self.file, &job.name, Mistake { key, problem: message.into() })
    }

    pub fn refused_source(&self, job: &Job, message: &str) -> BadConfig {
        let name = job.source_name();
        let message = format!("source \"{name}\": {message}");
        let setting = message.split("setting \"").nth(1).and_then(|rest| rest.split('"').next()).unwrap_or_default();
        let key = setting.strip_prefix("budget_").map_or(vec![setting], |inner| vec!["budget", inner]);
        match job.source {
            Some(_) => self.file.error_at(&[vec!["sources", &name], key].concat(), &message),
            None => self.file.error_at(&["jobs", &job.name], &message),
        }
    }

    pub fn refused_section(&self, kind: &str, name: &Name, message: &str) -> BadConfig {
        self.file.error(name.span().start, &format!("{kind} \"{name}\": {message}"))
    }

    /// The named `[kind.NAME]` sections or, with no names, all of them.
    pub fn sections<'a, T>(
        &self,
        kind: &str,
        all: &'a IndexMap<Name, T>,
        names: &[String],
    ) -> Result<Vec<(&'a Name, &'a T)>, BadConfig> {
        let missing = |name: &str| BadConfig(format!("{} has no [{kind}.{name}]", self.file.path.display()));
        match names {
            [] if all.is_empty() => Err(missing("NAME")),
            [] => Ok(all.iter().collect()),
            _ => names.iter().map(|name| all.get_key_value(&**name).ok_or_else(|| missing(name))).collect(),
        }
    }
}

fn in_job(file: &File, job: &str, Mistake { key, problem }: Mistake) -> BadConfig {
    let named = format!("job \"{job}\"");
    let message = if problem.starts_with(&named) { problem } else { format!("{named}: {problem}") };
    file.error_at(&[vec!["jobs".into(), job.into()], key].concat(), &message)
}
