//! `pg-intake preview`: one page, and what would become of it.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::config::Config;
use crate::config::job::{Job, Target};
use crate::config::reply::Class;
use crate::database::Database;
use crate::exit::Exit;
use crate::fetch::pages::{Page, Pages};
use crate::fetch::{Fetcher, Halt};
use crate::output::{self, Output, excerpt, plain, table};
use crate::paging::Step;
use crate::reply::Records;
use crate::template::Variables;

pub async fn command(config: &Config, name: &str, output: Output) -> Result<Exit> {
    let job = config.job(name)?;
    if job.table.is_none() {
        bail!(config.refused(job, "it only follows other jobs, and has no page to preview"));
    }
    config.prepare_job(job)?;
    let database = Database::connect(config).await?;
    let variables = database.first_partition(job).await.map_err(|error| config.refused(job, &error.to_string()))?;
    let fetcher = Fetcher::new(config, job, None)?;
    let mut pages = Pages::start(job, &fetcher, variables.context("the job has no partition yet")?);
    let fetched = match database.block_on(&job.source_name()).await? {
        Some(reason) => Err(Halt::Refused(reason)),
        None => pages.next().await,
    };
    let page = match fetched {
        Ok(page) if page.class == Class::Verify => bail!(page.description),
        Ok(page) => page,
        Err(Halt::Failed(failure)) => bail!(failure.detail),
        Err(Halt::Fatal(error)) => return Err(error),
        Err(Halt::Stopped) => return Ok(Exit::TryLater),
        Err(Halt::Refused(reason)) => {
            output::warn(&format!("error: {reason}"));
            return Ok(Exit::TryLater);
        }
    };
    let targets = std::iter::once(job.target()).chain(job.also.iter().map(|also| also.target()));
    for (target, records) in targets.zip(std::iter::once(&page.records).chain(&page.also)) {
        let result = preview_or_propose(&database, &target, records, &page.variables).await;
        let mut result = result.map_err(|error| config.refused(job, &error.to_string()))?;
        result["table"] = target.table.into();
        result["total"] = pages.pager.progress().1.filter(|_| target.table == job.table.as_deref()).into();
        result["replace"] = target.settings["replace"].clone();
        output.show(&result, || describe(&result));
    }
    doubts(job, &page, pages.pager.progress().1).iter().for_each(|doubt| output::warn(&format!("warning: {doubt}")));
    Ok(Exit::Completed)
}

/// What a run may accept from a source, and is more often a slip in the job.
fn doubts(job: &Job, page: &Page, total: Option<u64>) -> Vec<String> {
    let mut doubts = Vec::new();
    if let Step::Broken(problem) = &page.step {
        doubts.push(problem.clone());
    } else if page.class == Class::Ok && page.records.count == 0 {
        doubts.push("the page has no records; if it should have, check reply.records".into());
    }
    if page.class == Class::Ok && job.reply.total.is_some() && total.is_none() {
        doubts.push("there is no count at reply.total, so a list that ends early would go unnoticed".into());
    }
    if job.reply.records.is_none()
        && let Ok([whole]) = serde_json::from_str::<[Value; 1]>(&page.records.text)
        && let Some(place) = list_within(&whole)
    {
        doubts.push(format!("the reply is read as one record; for the list in it, set reply.records = \"{place}\""));
    }
    doubts
}

/// The JSON Pointer of the first array of objects.
fn list_within(value: &Value) -> Option<String> {
    value.as_object()?.iter().find_map(|(name, member)| {
        let rest = if member[0].is_object() { String::new() } else { list_within(member)? };
        Some(format!("/{}{rest}", name.replace('~', "~0").replace('/', "~1")))
    })
}

async fn preview_or_propose(
    database: &Database,
    target: &Target<'_>,
    records: &Records,
    variables: &Variables,
) -> crate::database::Result<Value> {
    if database.has_table(target.table.unwrap_or_default()).await? {
        return database.preview(target, &records.text, variables).await;
    }
    let proposal = if records.count > 0 { Some(database.suggest_table(target, &records.text).await?) } else { None };
    Ok(json!({"received": records.count, "create_table": proposal}))
}

fn describe(result: &Value) -> String {
    let of_total = result["total"].as_u64().map_or(String::new(), |total| format!(" of {total}"));
    let (name, count) = (plain(&result["table"]), format!("{}{of_total} records", result["received"]));
    // As SQL with comments, so that it can be piped to psql.
    match result.get("create_table") {
        Some(Value::String(sql)) if sql.contains("PRIMARY KEY (") => {
            return format!(
                "-- {name} does not exist. This fits the first {count}; check the types and the key.\n{sql}"
            );
        }
        Some(Value::String(sql)) => {
            return format!("-- {name} does not exist. No key was found in the first {count}; add one.\n{sql}");
        }
        Some(_) => return format!("-- {name} does not exist, and the page has no record to learn its columns from."),
        None => {}
    }
    let list = |name: &str| output::rows(&result[name]).to_vec();
    let mut columns = list("columns");
    for column in &mut columns {
        column["key"] = if column["key"] == true { "yes" } else { "" }.into();
        column["from"] = column["from"].as_str().unwrap_or("(nothing)").into();
        column["example"] = excerpt(&plain(&column["example"]), 40).into();
    }
    let mut text = format!("{name}: {count}\n{}", table(&columns, &["column", "key", "from", "example", "changes"]));
    let unknown: Vec<_> = list("unknown_fields").iter().map(plain).collect();
    if !unknown.is_empty() {
        text += &format!("\nfields with no column: {}", unknown.join(", "));
    }
    text += &format!(
        "\nwould insert {}, update {} and leave {} unchanged; {} duplicates, {} bad records",
        result["inserted"], result["updated"], result["unchanged"], result["duplicates"], result["rejected"]
    );
    if !result["replace"].is_null() {
        let scope = list("replace").iter().map(plain).collect::<Vec<_>>().join(", ");
        let rows = if scope.is_empty() { "of the table".into() } else { format!("with the same {scope}") };
        text += &format!("\nafter the last page, replace would delete every row {rows} that no page listed");
    }
    let rejects = list("rejects");
    if !rejects.is_empty() {
        text += &format!("\n{}", table(&rejects[..rejects.len().min(10)], &["position", "column", "value", "reason"]));
    }
    text
}
