//! The rules of docs/architecture.md that the compiler cannot see.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use intake_tests::sql_source::{self, Kind, statements};

use super::*;

const SUBJECTS: [&str; 13] = [
    "pg",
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
fn no_file_of_the_sql_uses_a_later_one() {
    let (files, mut homes) = (sql_source::files(), HashMap::new());
    for (place, file) in files.iter().enumerate() {
        for name in statements(&file.text).iter().filter_map(|statement| statement.defines()) {
            homes.entry(name.to_owned()).or_insert(place);
        }
    }
    assert!(homes.len() > 200 && files.is_sorted_by_key(|file| rank(&SUBJECTS, &file.path)));
    let mut upwards = Vec::new();
    for (place, file) in files.iter().enumerate() {
        // A message may send the user to any public function, so those count only outside strings.
        let lines = file.text.lines().filter(|line| !line.trim_start().starts_with("--"));
        let code = lines.collect::<Vec<_>>().join("\n").split('\'').step_by(2).collect::<String>();
        let private = names_after("intake.", &file.text).filter(|name| name.starts_with('_'));
        for name in private.chain(names_after("intake.", &code)) {
            if homes.get(name).is_some_and(|&home| home > place) {
                upwards.push(format!("{} uses {name}", file.path));
            }
        }
    }
    assert_eq!(upwards, [""; 0]);
}

#[test]
fn only_one_sql_file_writes_the_state_of_a_partition() {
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
        if written.any(is_state) {
            writers.push(file.path);
        }
    }
    assert_eq!(writers, ["jobs/passes.sql"]);
}

#[test]
fn no_folder_of_the_rust_uses_a_later_one() {
    let driver = ["base", "source", "database", "commands"];
    for (root, folders) in [("extension/src", &SUBJECTS[..]), ("driver/src", &driver)] {
        for (path, text) in rust_files(root) {
            let grouped = text.split("crate::{").skip(1).flat_map(|rest| rest.split('}').next().unwrap().split(", "));
            for used in names_after("crate::", &text).chain(grouped).filter(|name| !name.is_empty()) {
                assert!(rank(folders, used) <= rank(folders, &path), "{root}/{path} uses {used}");
            }
        }
    }
}

/// Each path that a `use` tree names.
fn paths_of(tree: &syn::UseTree) -> Vec<Vec<String>> {
    match tree {
        syn::UseTree::Path(path) => {
            paths_of(&path.tree).into_iter().map(|rest| [vec![path.ident.to_string()], rest].concat()).collect()
        }
        syn::UseTree::Group(group) => group.items.iter().flat_map(paths_of).collect(),
        syn::UseTree::Name(syn::UseName { ident }) | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
            vec![vec![ident.to_string()]]
        }
        syn::UseTree::Glob(_) => vec![Vec::new()],
    }
}

#[test]
fn no_files_of_the_extension_import_each_other() {
    let module =
        |path: &str| Vec::from_iter(path.trim_end_matches(".rs").trim_end_matches("/mod").split('/').map(String::from));
    let files = rust_files("extension/src");
    let (modules, mut imports, mut exports) =
        (Vec::from_iter(files.iter().map(|file| module(&file.0))), Vec::new(), HashMap::new());
    for ((_, text), own) in files.iter().zip(&modules) {
        for item in syn::parse_file(text).unwrap().items {
            let syn::Item::Use(item) = item else { continue };
            for path in paths_of(&item.tree) {
                let mut whole = own.clone();
                for part in &path {
                    match &**part {
                        "crate" => whole.clear(),
                        "super" => drop(whole.pop()),
                        "self" => {}
                        _ => whole.push(part.clone()),
                    }
                }
                match item.vis {
                    syn::Visibility::Inherited => imports.push((own, whole)),
                    _ => drop(exports.insert([&own[..], &path[path.len() - 1..]].concat(), whole)),
                }
            }
        }
    }
    let home = |path: &Vec<String>| {
        let path = exports.get(path).unwrap_or(path);
        modules.iter().filter(|module| path.starts_with(module)).max_by_key(|module| module.len())
    };
    let mut arrows = Vec::from_iter(imports.iter().filter_map(|(own, path)| Some((*own, home(path)?))));
    arrows.retain(|(from, to)| from != to);
    assert!(arrows.len() > 500);
    // An arrow that none leads to, or that leads to none, is in no cycle.
    for _ in &modules {
        let (sources, targets): (HashSet<_>, HashSet<_>) = arrows.iter().copied().unzip();
        arrows.retain(|(from, to)| targets.contains(from) && sources.contains(to));
    }
    assert_eq!(
        Vec::from_iter(arrows.iter().map(|(from, to)| format!("{} uses {}", from.join("/"), to.join("/")))),
        [""; 0]
    );
}

#[test]
fn the_sql_keeps_to_120_columns_and_every_file_is_installed() {
    let files = sql_source::files();
    for file in &files {
        assert_eq!(file.text.lines().find(|line| line.chars().count() > 120), None, "{}", file.path);
        assert!(statements(&file.text).iter().any(|statement| statement.kind() != Kind::Comment), "{}", file.path);
    }
    let count = |subject: &&str| std::fs::read_dir(project_path(&format!("sql/{subject}"))).unwrap().count();
    assert_eq!(SUBJECTS[1..].iter().map(count).sum::<usize>(), files.len());
}
