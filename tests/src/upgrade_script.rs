//! Makes the script that updates the last release to this version.
//!
//! `sql/upgrade/from-OLD.sql` has what only a person can write: the changes to stored things. Where it has
//! the marker, the definitions are put in from the files that a new installation is made of.

use std::path::PathBuf;

use crate::driver::project_path;
use crate::sql_source::{self, Kind, Statement};

const MARKER: &str = "-- @definitions\n";
const VERSION: &str = env!("CARGO_PKG_VERSION");

fn last_release() -> String {
    let numbers = |version: &String| version.split('.').map(|part| part.parse().unwrap()).collect::<Vec<u32>>();
    sql_source::released_versions().into_iter().filter(|version| version != VERSION).max_by_key(numbers).unwrap()
}

pub fn path() -> PathBuf {
    project_path(&format!("sql/pg_intake--{}--{VERSION}.sql", last_release()))
}

pub fn text() -> String {
    let steps_path = format!("sql/upgrade/from-{}.sql", last_release());
    let steps = std::fs::read_to_string(project_path(&steps_path)).expect(&steps_path);
    let (before, after) = steps.split_once(MARKER).expect(MARKER);
    // A step may itself have to make something new, such as the type of a column that it adds.
    let (released, steps) =
        (sql_source::statements(&sql_source::frozen(&last_release())), sql_source::statements(before));
    let current = sql_source::files().into_iter().flat_map(|file| sql_source::statements(&file.text));
    let missing = current.filter(|statement| steps.iter().all(|step| step.words() != statement.words()));
    let definitions: Vec<_> = missing.filter_map(|statement| updating(&statement, &released)).collect();
    format!(
        "-- Made by scripts/write-upgrade from {steps_path} and the other files of sql/. Do not edit it.\n\n\
         {before}{}\n{after}",
        definitions.join("\n\n")
    )
}

/// What an update runs for a statement of the installation, if anything.
fn updating(statement: &Statement, released: &[Statement]) -> Option<String> {
    let is_private = statement.defines().is_some_and(|name| name.starts_with('_'));
    let is_same = |old: &Statement| match statement.defines() {
        Some(name) => old.defines() == Some(name) && old.kind() == statement.kind(),
        None => old.words() == statement.words(),
    };
    match statement.kind() {
        // The steps have set the old ones aside.
        Kind::Routine | Kind::View | Kind::Composite if is_private => Some(statement.text.clone()),
        Kind::Routine | Kind::View | Kind::Trigger => Some(statement.text.replacen("CREATE", "CREATE OR REPLACE", 1)),
        Kind::Comment => Some(statement.text.clone()),
        Kind::Block => None,
        _ => (!released.iter().any(is_same)).then(|| statement.text.clone()),
    }
}
