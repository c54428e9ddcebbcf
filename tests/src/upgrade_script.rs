//! Makes the scripts that update each release straight to this version. A way through a release in between would need
//! that release's library.
//!
//! `sql/upgrade` has what only a person can write: what comes before and after, and each release's changes to stored
//! things. The definitions are put in from the files that a new installation is made of.

use std::path::PathBuf;

use crate::driver::project_path;
use crate::sql_source::{self, Kind, Statement};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each script's path and text.
pub fn all() -> Vec<(PathBuf, String)> {
    let mut releases = sql_source::released_versions();
    releases.retain(|version| version != VERSION);
    releases.sort_by_key(|version| version.split('.').map(|part| part.parse().unwrap()).collect::<Vec<u32>>());
    let path = |release: &str| project_path(&format!("sql/pg_intake--{release}--{VERSION}.sql"));
    (0..releases.len()).map(|first| (path(&releases[first]), text(&releases[first..]))).collect()
}

/// For the first of these releases, which the others follow.
fn text(releases: &[String]) -> String {
    let read = |name: &str| std::fs::read_to_string(project_path(&format!("sql/upgrade/{name}.sql"))).expect(name);
    let steps = Vec::from_iter(releases.iter().map(|release| read(&format!("from-{release}")))).join("\n");
    // A step may itself have to make something new, such as the type of a column that it adds.
    let existing = sql_source::statements(&(sql_source::frozen(&releases[0]) + &steps));
    let current = sql_source::files().into_iter().flat_map(|file| sql_source::statements(&file.text));
    let definitions: Vec<_> = current.filter_map(|statement| updating(&statement, &existing)).collect();
    format!(
        "-- Made by scripts/write-upgrade from sql/upgrade and the other files of sql/. Do not edit it.\n\n\
         {}\n{steps}\n{}\n\n{}",
        read("before"),
        definitions.join("\n\n"),
        read("after")
    )
}

/// What an update runs for a statement of the installation, if anything.
fn updating(statement: &Statement, existing: &[Statement]) -> Option<String> {
    let is_private = statement.defines().is_some_and(|name| name.starts_with('_'));
    let is_same = |old: &Statement| match statement.defines() {
        Some(name) => old.defines() == Some(name) && old.kind() == statement.kind(),
        None => old.words() == statement.words(),
    };
    match statement.kind() {
        // The old one has been set aside.
        Kind::Composite if is_private => Some(statement.text.clone()),
        Kind::Routine | Kind::View | Kind::Trigger => Some(statement.text.replacen("CREATE", "CREATE OR REPLACE", 1)),
        Kind::Comment | Kind::Alteration => Some(statement.text.clone()),
        Kind::Block => None,
        _ => (!existing.iter().any(is_same)).then(|| statement.text.clone()),
    }
}
