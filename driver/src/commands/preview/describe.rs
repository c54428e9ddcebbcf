//! A preview in words.

use config::values::plain;
use secrets::shorten;
use serde_json::Value;

use crate::base::console::{self, table_of};

fn table(rows: &[Value], columns: &[&str], longest: usize) -> String {
    table_of(rows, columns, |text| shorten(text, longest))
}

pub fn describe(result: &Value) -> String {
    let of_total = result["total"].as_u64().map_or(String::new(), |total| format!(" of {total}"));
    let count = format!("{}{of_total} records", result["received"]);
    let mut lines: Vec<_> =
        console::rows(&result["suggested"]).iter().map(|line| format!("  {}", plain(line))).collect();
    if !lines.is_empty() {
        let step = "Put them in the job, over any that it has";
        lines.insert(0, format!("What follows was read with these keys, which the reply suggests. {step}:"));
    }
    let name = plain(&result["table"]);
    let Some(proposal) = result.get("create_table") else {
        lines.push(format!("{name}: {count}\n{}", changes(result)));
        return lines.join("\n");
    };
    lines.push(match proposal {
        Value::Null => format!("{name} does not exist, and the page has no record to learn its columns from."),
        _ => format!("{name} does not exist. This rests on the first {count}, from {} page(s).", result["pages"]),
    });
    // As SQL with comments, so that it can be piped to psql.
    let comments = lines.iter().flat_map(|line| line.split(['\n', '\r'])).map(|line| format!("-- {line}"));
    comments.chain(proposal.as_str().map(String::from)).collect::<Vec<_>>().join("\n")
}

fn changes(result: &Value) -> String {
    let mut columns = console::rows(&result["columns"]).to_vec();
    for column in &mut columns {
        column["key"] = if column["key"] == true { "yes" } else { "" }.into();
        column["from"] = column["from"].as_str().unwrap_or("(nothing)").into();
        column["example"] = shorten(&plain(&column["example"]), 40).into();
        let absent = if column["example"] == "" { "" } else { "NULL" };
        column["stored_as"] = shorten(column["stored"].as_str().unwrap_or(absent), 40).into();
    }
    let mut text = table(&columns, &["column", "key", "from", "example", "stored_as", "changes"], 160);
    let unknown: Vec<_> = console::rows(&result["unknown_fields"]).iter().map(plain).collect();
    if !unknown.is_empty() {
        text += &format!("\nfields with no column: {}", unknown.join(", "));
    }
    text += &format!(
        "\nwould insert {}, update {} and leave {} unchanged; {} duplicates, {} bad records",
        result["inserted"], result["updated"], result["unchanged"], result["duplicates"], result["rejected"]
    );
    for name in ["skipped", "deleted"].into_iter().filter(|name| result[name] != 0) {
        text += &format!(", {} {name}", result[name]);
    }
    for child in console::rows(&result["children"]) {
        let needs = if child["sql"] == "" { String::new() } else { format!(", and needs:\n{}", plain(&child["sql"])) };
        text += &format!("\nchild {} has {} records{needs}", plain(&child["target"]), child["records"]);
    }
    let replace = &result["replace"];
    if !replace.is_null() && *replace != false {
        let scope = if replace.is_array() { replace } else { &replace["scope"] };
        let scope =
            scope.as_array().map_or(plain(scope), |names| names.iter().map(plain).collect::<Vec<_>>().join(", "));
        let rows = if scope.is_empty() { "of the table".into() } else { format!("with the same {scope}") };
        let verb = if replace["soft_delete"].is_null() { "delete" } else { "mark as deleted" };
        text += &format!("\nafter the last page, replace would {verb} every row {rows} that no page listed");
    }
    let rejects = console::rows(&result["rejects"]);
    if !rejects.is_empty() {
        text +=
            &format!("\n{}", table(&rejects[..rejects.len().min(10)], &["position", "column", "value", "reason"], 160));
    }
    text
}
