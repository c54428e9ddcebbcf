//! The examples of the README and of docs/ are run, and everything public is found there.

use std::process::Command;

use super::*;

pub fn pages() -> Vec<(String, String)> {
    let paths = std::fs::read_dir(project_path("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([project_path("README.md")]);
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.map(|path| (path.display().to_string(), std::fs::read_to_string(path).unwrap())).collect()
}

pub fn blocks<'a>(page: &'a str, language: &str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Without those that `recipes` and `reference` test.
fn plain_pages() -> impl Iterator<Item = (String, String)> {
    pages().into_iter().filter(|(name, _)| {
        !["cookbook.md", "walkthroughs.md", "configuration.md"].iter().any(|end| name.ends_with(end))
    })
}

/// In a new database, which has the extension unless the script creates it.
fn psql(cluster: &Cluster, script: &str) -> String {
    let db =
        cluster.database(if script.contains("CREATE EXTENSION") { "DROP EXTENSION pg_intake" } else { "" }).ordinary();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    succeed(
        Command::new("psql")
            .args(["-Xq", "-v", "ON_ERROR_STOP=1", "-P", "footer=off", "-d", &db.url(), "-f"])
            .arg(file.path()),
    )
}

#[test]
fn the_sql_runs_and_the_transcripts_are_true() {
    let (cluster, mut transcripts) = (Cluster::start(), 0);
    for (name, page) in plain_pages() {
        psql(&cluster, &blocks(&page, "sql").collect::<String>());
        for transcript in blocks(&page, "").filter(|block| block.starts_with("=> ")) {
            let exchanges: Vec<_> =
                transcript[3..].split("\n=> ").map(|exchange| exchange.rsplit_once(';').unwrap()).collect();
            let script: String = exchanges.iter().map(|(statement, _)| format!("{statement};\n")).collect();
            let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
            assert_eq!(
                words(&psql(&cluster, &script)),
                words(&exchanges.iter().map(|(_, shown)| *shown).collect::<Vec<_>>().join(" ")),
                "{name}"
            );
            transcripts += 1;
        }
    }
    assert!(transcripts >= 2);
}

#[test]
fn each_configuration_is_valid_but_for_its_tables() {
    let db = Database::new("CREATE PROCEDURE refresh_stats() LANGUAGE sql AS ''");
    for (name, page) in plain_pages() {
        // Only a Kafka producer would connect before it is asked to.
        let config = blocks(&page, "toml").collect::<String>().replace("kafka.example:9092", "127.0.0.1:1");
        let variables = config.split("${").skip(1).filter_map(|rest| rest.split('}').next());
        let driver = variables
            .fold(Driver::new(&db, &config), |driver, variable| driver.env(variable, "c2VjcmV0"))
            .env("DATABASE_URL", &db.url());
        let finished = driver.run(&["--json", "validate"]);
        let is_about_a_table = |finding: &serde_json::Value| {
            finding["remedy"].as_str().is_some_and(|remedy| remedy.starts_with("Create it;"))
        };
        let mut findings = finished.json();
        let is_expected = |problem: &str| {
            problem == "the file has no job, check or relay" || problem.starts_with("there is no program")
        };
        findings.retain(|finding| !is_expected(finding["problem"].as_str().unwrap()));
        assert!(finished.stderr.is_empty() && findings.iter().all(is_about_a_table), "{name}: {}", finished.output());
        assert_eq!(findings.len(), config.matches("table = \"").count(), "{name}");
    }
}

#[test]
fn everything_public_is_in_the_manual_and_every_link_leads_somewhere() {
    let (pages, api) = (pages(), std::fs::read_to_string(project_path("tests/public-api.txt")).unwrap());
    let manual: String = pages.iter().map(|(_, page)| page.as_str()).collect();
    let index = std::fs::read_to_string(project_path("docs/sql.md")).unwrap();
    // A row of a table, or a paragraph.
    let entries: Vec<_> = manual.split("\n\n").flat_map(|paragraph| paragraph.split("\n|")).collect();
    let mut missing = Vec::new();
    for (kind, rest) in api.lines().filter_map(|line| line.split_once(' ')) {
        let name = rest.split(['(', ':']).next().unwrap();
        if matches!(kind, "function" | "view") && !index.contains(&format!("`{name}`"))
            || kind == "function" && !manual.contains(&format!("{name}("))
        {
            missing.push(name);
        } else if kind == "view" {
            let columns: Vec<_> =
                rest.split_once(": ").unwrap().1.split(", ").map(|it| it.split(' ').next().unwrap()).collect();
            let describes = |entry: &&str| {
                let words: Vec<_> = entry.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
                entry.contains(&format!("`{name}`")) && columns.iter().all(|column| words.contains(column))
            };
            missing.extend((!entries.iter().any(describes)).then_some(name));
        }
    }
    for (path, page) in &pages {
        let links = page.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.into() } else { std::path::Path::new(path).with_file_name(file) };
            let is_heading = |line: &str| {
                line.starts_with('#')
                    && line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-").replace('\'', "") == anchor
            };
            if !target.exists()
                || !anchor.is_empty() && !std::fs::read_to_string(&target).unwrap().lines().any(is_heading)
            {
                missing.push(link);
            }
        }
    }
    assert_eq!(missing, [""; 0]);
}
