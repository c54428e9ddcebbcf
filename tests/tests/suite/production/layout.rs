//! The rules of docs/architecture.md that the compiler cannot see.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use intake_tests::sql_source::{self, Kind, statements};

use super::*;

const SUBJECTS: [&str; 12] = [
    "base",
    "upsert",
    "outbox",
    "protection",
    "sources",
    "jobs",
    "cases",
    "audits",
    "checks",
    "monitoring",
    "workflow",
    "installation",
];

fn rank(folders: &[&str], path: &str) -> usize {
    let folder = path.split('/').next().unwrap();
    let folder = if folder == "pg" { "base" } else { folder };
    folders.iter().position(|known| *known == folder).unwrap_or_else(|| panic!("{path} is in no subject"))
}

/// The word after each `prefix`, comments aside.
fn names_after<'a>(prefix: &'a str, text: &'a str) -> impl Iterator<Item = &'a str> {
    let code = text.lines().filter(|line| !["--", "//"].iter().any(|mark| line.trim_start().starts_with(mark)));
    let rests = code.flat_map(move |line| line.split(prefix).skip(1));
    rests.filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next())
}

/// Each file's path from `root`, and its text.
fn rust_files(root: &str) -> Vec<(String, String)> {
    fn walk(path: &Path) -> Vec<PathBuf> {
        let Ok(entries) = std::fs::read_dir(path) else { return vec![path.into()] };
        entries.flat_map(|entry| walk(&entry.unwrap().path())).collect()
    }
    let root = project_path(root);
    let read = |path: PathBuf| {
        (path.strip_prefix(&root).unwrap().display().to_string(), std::fs::read_to_string(&path).unwrap())
    };
    walk(&root).into_iter().map(read).filter(|(path, _)| path.contains('/') && path.ends_with(".rs")).collect()
}

#[test]
fn no_subject_of_the_sql_uses_a_later_one() {
    let (files, mut homes) = (sql_source::files(), HashMap::new());
    for file in &files {
        for name in statements(&file.text).iter().filter_map(|statement| statement.defines()) {
            homes.entry(name.to_owned()).or_insert(&file.path);
        }
    }
    assert!(homes.len() > 200 && files.is_sorted_by_key(|file| rank(&SUBJECTS, &file.path)));
    let mut upwards = Vec::new();
    for file in &files {
        // A message may send the user to any public function, so those count only outside strings.
        let lines = file.text.lines().filter(|line| !line.trim_start().starts_with("--"));
        let code = lines.collect::<Vec<_>>().join("\n").split('\'').step_by(2).collect::<String>();
        let private = names_after("intake.", &file.text).filter(|name| name.starts_with('_'));
        for name in private.chain(names_after("intake.", &code)) {
            if homes.get(name).is_some_and(|home| rank(&SUBJECTS, home) > rank(&SUBJECTS, &file.path)) {
                upwards.push(format!("{} uses {name}", file.path));
            }
        }
    }
    assert_eq!(upwards, [""; 0]);
}

#[test]
fn one_sql_file_writes_the_state_of_a_partition() {
    const DEFINITION: [&str; 9] =
        ["job_id", "name", "place", "variables", "version", "during", "final_after", "unlisted_at", "revision"];
    let columns = Database::new("")
        .run("SELECT attname FROM pg_attribute WHERE attrelid = 'intake._partition'::regclass AND attnum > 1");
    let state: Vec<_> = columns.lines().filter(|column| !DEFINITION.contains(column)).collect();
    let mut writers = Vec::new();
    for file in sql_source::files() {
        let text = file.text.split_whitespace().collect::<Vec<_>>().join(" ");
        let updated = text.split("UPDATE intake._partition ").skip(1).filter_map(|rest| rest.split(" WHERE ").next());
        let inserted = text
            .split("INTO intake._partition ")
            .skip(1)
            .inspect(|rest| assert!(rest.starts_with('('), "name the columns"));
        let mut written = updated.chain(inserted.filter_map(|rest| rest.split(')').next()));
        let is_state =
            |clause: &str| clause.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| state.contains(&word));
        if written.any(is_state) || text.contains("intake._save_pass(") {
            writers.push(file.path);
        }
    }
    assert_eq!(writers, ["jobs/passes.sql"]);
}

#[test]
fn no_folder_of_the_rust_uses_a_later_one() {
    let driver = ["base", "config", "source", "database", "commands"];
    for (root, folders) in [("extension/src", &SUBJECTS[..]), ("driver/src", &driver)] {
        for (path, text) in rust_files(root) {
            let grouped = text.split("crate::{").skip(1).flat_map(|rest| rest.split('}').next().unwrap().split(", "));
            for used in names_after("crate::", &text).chain(grouped).filter(|name| !name.is_empty()) {
                assert!(rank(folders, used) <= rank(folders, &path), "{root}/{path} uses {used}");
            }
        }
    }
}

#[test]
fn the_sql_keeps_to_120_columns_and_every_file_is_installed() {
    let files = sql_source::files();
    for file in &files {
        assert_eq!(file.text.lines().find(|line| line.chars().count() > 120), None, "{}", file.path);
        assert!(statements(&file.text).iter().any(|statement| statement.kind() != Kind::Comment), "{}", file.path);
    }
    let count = |subject: &&str| std::fs::read_dir(project_path(&format!("sql/{subject}"))).unwrap().count();
    assert_eq!(SUBJECTS.iter().map(count).sum::<usize>(), files.len());
}
