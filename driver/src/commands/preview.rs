//! `pg-intake preview`: one page, and what would become of it.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::base::console::{self, Console, excerpt, plain, table};
use crate::base::exit::Exit;
use crate::config::Config;
use crate::config::job::{Job, Output};
use crate::config::reply::Class;
use crate::config::template::Variables;
use crate::database::Database;
use crate::source::pages::{Page, Pages};
use crate::source::paging::Step;
use crate::source::reply::Records;
use crate::source::{Fetcher, Halt};

pub async fn command(config: &Config, name: &str, console: Console) -> Result<Exit> {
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
            console::warn(&format!("error: {reason}"));
            return Ok(Exit::TryLater);
        }
    };
    let outputs = std::iter::once(job.output()).chain(job.also.iter().map(|also| also.output()));
    for (output, records) in outputs.zip(std::iter::once(&page.records).chain(&page.also)) {
        let result = preview_or_propose(&database, &output, records, &page.variables).await;
        let mut result = result.map_err(|error| config.refused(job, &error.to_string()))?;
        result["table"] = output.table.into();
        result["total"] = pages.pager.progress().1.filter(|_| output.table == job.table.as_deref()).into();
        result["replace"] = output.settings["replace"].clone();
        console.show(&result, || describe(&result));
    }
    doubts(job, &page, pages.pager.progress().1).iter().for_each(|doubt| console::warn(&format!("warning: {doubt}")));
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
    output: &Output<'_>,
    records: &Records,
    variables: &Variables,
) -> crate::database::Result<Value> {
    if database.has_table(output.table.unwrap_or_default()).await? {
        return database.preview(output, &records.text, variables).await;
    }
    let proposal = if records.count > 0 { Some(database.suggest_table(output, &records.text).await?) } else { None };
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
    let list = |name: &str| console::rows(&result[name]).to_vec();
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
    let replace = &result["replace"];
    if !replace.is_null() && *replace != false {
        let scope = if replace.is_array() { replace } else { &replace["scope"] };
        let scope =
            scope.as_array().map_or(plain(scope), |names| names.iter().map(plain).collect::<Vec<_>>().join(", "));
        let rows = if scope.is_empty() { "of the table".into() } else { format!("with the same {scope}") };
        let verb = if replace["soft_delete"].is_null() { "delete" } else { "mark as deleted" };
        text += &format!("\nafter the last page, replace would {verb} every row {rows} that no page listed");
    }
    let rejects = list("rejects");
    if !rejects.is_empty() {
        text += &format!("\n{}", table(&rejects[..rejects.len().min(10)], &["position", "column", "value", "reason"]));
    }
    text
}
