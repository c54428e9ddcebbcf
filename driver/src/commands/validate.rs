//! `pg-intake validate`: every problem that can be found without asking a source, each with its remedy.

use std::sync::LazyLock;

use anyhow::{Result, bail};
use config::BadConfig;
use config::Config;
use config::job::{Job, Output};
use config::reply::Fields;
use config::template::Place;
use config::values::plain;
use regex::Regex;
use serde_json::json;

use crate::base::console::Console;
use crate::base::exit::Exit;
use crate::database::{Database, Finding, Severity};
use crate::source::http::Trust;

struct Findings {
    console: Console,
    exit: Exit,
}

impl Findings {
    fn add(&mut self, job: Option<&Job>, finding: Finding, exit: Exit) {
        let mut value = json!(finding);
        value["job"] = job.map(|job| &*job.name).into();
        self.console.show(&value, || {
            let named = job.map(|job| format!("job \"{}\"", job.name)).filter(|name| !finding.problem.contains(name));
            let named = named.map(|name| name + ": ");
            let remedy = finding.remedy.map_or(String::new(), |remedy| format!("\n  {remedy}"));
            format!("{}: {}{}{remedy}", plain(&value["severity"]), named.unwrap_or_default(), finding.problem)
        });
        if finding.severity == Severity::Error {
            self.exit = self.exit.max(exit);
        }
    }

    fn attempt<T>(&mut self, job: Option<&Job>, result: Result<T, impl Into<anyhow::Error>>) -> Option<T> {
        let error: anyhow::Error = match result {
            Ok(value) => return Some(value),
            Err(error) => error.into(),
        };
        let text = format!("{error:#}");
        let (problem, remedy) = text.split_once(". ").unzip();
        let exit = if error.is::<BadConfig>() { Exit::BadConfig } else { Exit::Failed };
        self.add(job, Finding::new(Severity::Error, problem.unwrap_or(&text), remedy), exit);
        None
    }
}

pub async fn command(config: &Config, console: Console) -> Result<Exit> {
    let mut findings = Findings { console, exit: Exit::Completed };
    if config.jobs().next().is_none() && config.checks.is_empty() && config.relay.is_empty() {
        findings.add(
            None,
            Finding::new(Severity::Warning, "the file has no job, check or relay", None),
            Exit::Completed,
        );
    }
    for name in config.unused_sources() {
        let (problem, remedy) =
            (format!("no job uses [sources.{name}]"), format!("Give its jobs source = \"{name}\"."));
        findings.add(None, Finding::new(Severity::Warning, &problem, Some(&remedy)), Exit::Completed);
    }
    findings.attempt(None, config.prepare_guard());
    for job in config.jobs() {
        if findings.attempt(Some(job), config.prepare_job(job)).is_some() && config.source(job).has_certificates() {
            let loaded = Trust::of(config.source(job), config.directory()).and_then(|trust| trust.connector(true));
            findings.attempt(Some(job), loaded.map_err(|error| config.refused_source(job, &format!("{error:#}"))));
        }
    }
    for job in config.jobs() {
        if let Some(program) = missing_program(config, job) {
            let (problem, remedy) = (format!("there is no program {program}"), "Install it, or give its path.");
            findings.add(Some(job), Finding::new(Severity::Error, &problem, Some(remedy)), Exit::Failed);
        }
    }
    for (name, relay) in &config.relay {
        findings.attempt(None, super::relay::Sink::new(config, name, relay));
    }
    for checks in config.checks.values() {
        findings.attempt(None, config.prepare(checks.templates()));
    }
    if let Some((database, _)) = findings.attempt(None, Database::connect_pair(config).await) {
        let general = database.diagnose(None).await.map_err(|error| {
            anyhow::anyhow!("{error}. As a superuser, run: SELECT intake.grant_access('ROLE', 'operator');")
        });
        if let Some(general) = findings.attempt(None, general) {
            general.into_iter().for_each(|finding| findings.add(None, finding, Exit::Failed));
            for job in config.jobs() {
                validate_job(config, &database, job, &mut findings).await?;
            }
        }
    }
    if findings.exit == Exit::Completed && !console.json {
        console.show(&json!(null), || format!("ok: {} job(s) can run", config.jobs().count()));
    }
    Ok(findings.exit)
}

fn missing_program(config: &Config, job: &Job) -> Option<String> {
    let program = job.request.command.as_ref()?.first()?.expand(Place::Value).ok()?;
    let is_there = if program.contains('/') {
        config.directory().join(&program).is_file()
    } else {
        let path = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&path).any(|folder| folder.join(&program).is_file())
    };
    (!is_there).then_some(program)
}

async fn validate_job(config: &Config, database: &Database, job: &Job, findings: &mut Findings) -> Result<()> {
    let mut is_sound = true;
    let lists = std::iter::once(job.list()).chain(job.also.iter().map(|also| also.list()));
    let children = job.children.iter().map(|child| (child.output(), None, Some(child)));
    for (output, fields, child) in
        job.outputs().zip(lists).map(|(output, list)| (output, list.fields, None)).chain(children)
    {
        let diagnosed = async {
            match output.table {
                Some(table) if !database.has_table(table).await? => {
                    let remedy = format!("Create it; `pg-intake run --create {}` does.", job.name);
                    findings.attempt(
                        Some(job),
                        Err::<(), _>(config.refused(job, &format!("table {table} does not exist. {remedy}"))),
                    );
                    is_sound = false;
                    anyhow::Ok(database.diagnose(Some(&Output { table: None, ..output })).await?)
                }
                // A job that is only audited needs no right to write, and `try_audit` below checks the rest.
                _ if job.is_only_audited() => Ok(Vec::new()),
                _ if let Some(child) = child => Ok(database.diagnose_child(child).await?),
                _ => diagnose_output(database, &output, fields).await,
            }
        };
        let diagnosed = diagnosed.await;
        let found = findings.attempt(Some(job), diagnosed);
        is_sound &=
            found.as_ref().is_some_and(|found| found.iter().all(|finding| finding.severity == Severity::Warning));
        for mut finding in found.into_iter().flatten() {
            let mut exit = Exit::Failed;
            if finding.is_bad_definition() {
                (finding.problem, exit) = (config.refused(job, &finding.problem).0, Exit::BadConfig);
            }
            findings.add(Some(job), finding, exit);
        }
    }
    if job.windows.is_some() || job.cases.is_some() {
        let warnings = database.diagnose_time_zone(&job.output()).await?;
        warnings.into_iter().for_each(|warning| findings.add(Some(job), warning, Exit::Completed));
    }
    if is_sound {
        let define = async {
            for other in config.jobs().filter(|other| job.needs(other)) {
                database.define_job(config, other).await?;
            }
            database.define_job(config, job).await?;
            database.define_partitions(config, job, false).await?;
            match database.check_job(&job.name).await {
                // The remedy needs the definition, which this rehearsal does not keep.
                Err(error) if error.is_unprepared() => {
                    bail!("{error} -- if the job is new, first define it by one `pg-intake run {}`", job.name)
                }
                checked => checked.map_err(|error| error.blame(|message| config.refused(job, message)))?,
            }
            if job.audit.is_some() {
                database.try_audit(job).await?;
            }
            anyhow::Ok(())
        };
        findings.attempt(Some(job), database.rehearse(define).await?);
    }
    validate_followup(config, database, job, findings).await;
    Ok(())
}

/// HTML records have just the fields that the job names.
async fn diagnose_output(database: &Database, output: &Output<'_>, fields: Option<&Fields>) -> Result<Vec<Finding>> {
    let mut found = database.diagnose(Some(output)).await?;
    let is_sound = output.table.is_some() && found.iter().all(|finding| finding.severity == Severity::Warning);
    if let Some(fields) = fields.filter(|_| is_sound) {
        let mut unfed = database.diagnose_fields(output, &Vec::from_iter(fields.keys().map(String::as_str))).await?;
        unfed.retain(|new| found.iter().all(|known| known.problem != new.problem));
        found.append(&mut unfed);
    }
    Ok(found)
}

async fn validate_followup(config: &Config, database: &Database, job: &Job, findings: &mut Findings) {
    static REFRESH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i)(?:^|;)\s*refresh\s+materialized\s+view\s+(concurrently\s+)?((?:"[^"]+"|[\w$.])+)"#).unwrap()
    });
    let statements = || job.after.iter().flat_map(|statements| &statements.0);
    for refresh in statements().flat_map(|statement| REFRESH.captures_iter(statement)) {
        let found = findings.attempt(Some(job), database.diagnose_refresh(&refresh[2], refresh.get(1).is_some()).await);
        found.into_iter().flatten().for_each(|finding| findings.add(Some(job), finding, Exit::Failed));
    }
    // Only the first statement is checked, since a later one may depend on what the first does.
    for statement in statements().take(1) {
        let checked = database.parse_statement(statement).await;
        findings.attempt(
            Some(job),
            checked.map_err(|error| config.refused(job, &format!("\"after\" would fail: {error}"))),
        );
    }
}
