//! Follows each section of the cookbook and the walkthroughs as a reader would, and compares what is printed.
//!
//! A `toml` block becomes intake.toml, an `sql` block is run, and so is each `$` line of a `console` block, in whose
//! output … stands for anything. Comments such as `<!-- then: EVENT -->` say what happens in between. A page with the
//! present output is left in target/.

use std::process::Command;

use intake_tests::http::Site;
use intake_tests::services::Service;
use intake_tests::sites::stories::{self, Events};

use super::*;

struct Serving(std::process::Child);

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

struct Reader {
    serving: Option<Serving>,
    db: Database,
    directory: tempfile::TempDir,
    site: Site,
    events: Events,
    /// The imaginary origin for which `site` stands.
    origin: String,
    /// Where the next block is to be saved.
    file: Option<String>,
    environment: Vec<(String, String)>,
}

impl Reader {
    fn new(cluster: &Cluster, section: &str) -> Self {
        let ((site, events), mut db) = (stories::start(), cluster.database("").ordinary());
        db.set_clock("timestamptz '2026-03-02 09:00'");
        let host = section.split("https://").nth(1).and_then(|rest| rest.split('/').next()).unwrap_or("none.example");
        Self {
            serving: None,
            db,
            directory: tempfile::tempdir().unwrap(),
            site,
            events,
            origin: format!("https://{host}"),
            file: None,
            environment: Vec::new(),
        }
    }

    fn aimed(&self, text: &str) -> String {
        let aimed = text.replace(&self.origin, &self.site.url);
        assert!(!aimed.contains("https://"), "{aimed}");
        aimed
    }

    fn save(&self, name: &str, contents: &str) {
        let path = self.directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, self.aimed(contents)).unwrap();
    }

    fn obey_comments(&mut self, prose: &str) {
        for comment in prose.split("<!-- ").skip(1).filter_map(|rest| rest.split(" -->").next()) {
            match comment.split_once(": ").unwrap() {
                ("clock", time) => self.db.set_clock(&format!("timestamptz '{time}'")),
                ("then", event) => assert!(self.events.lock().unwrap().insert(event.into())),
                ("no longer", event) => assert!(self.events.lock().unwrap().remove(event)),
                ("file", name) => self.file = Some(name.into()),
                ("needs", _) => {}
                ("serving", _) => {
                    self.serving = Some(Serving(self.shell("exec pg-intake serve >serve.log 2>&1").spawn().unwrap()))
                }
                ("until", condition) => self.db.until(&format!("SELECT {condition}"), "t"),
                _ => panic!("unknown comment: {comment}"),
            }
        }
    }

    fn shell(&self, command: &str) -> Command {
        let path = format!("{}:{}", project_path("target/release").display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("exec 2>&1; {}", self.aimed(command))]).current_dir(&self.directory).env_clear();
        shell.envs([("PATH", &*path), ("PGHOST", "127.0.0.1"), ("PGUSER", "postgres"), ("PGTZ", "UTC")]);
        shell.env("PGPORT", self.db.port.to_string()).env("PGDATABASE", &self.db.name).envs(self.environment.clone());
        shell
    }

    fn output_of(&self, command: &str) -> String {
        let output = String::from_utf8(self.shell(command).output().unwrap().stdout)
            .unwrap()
            .replace(&self.site.url, &self.origin);
        output.trim_end().lines().map(|line| format!("{}\n", line.trim_end())).collect()
    }

    /// Gives the block as it should be.
    fn follow(&mut self, block: &str) -> String {
        let (language, text) = block.split_once('\n').unwrap();
        match (language, self.file.take()) {
            (_, Some(name)) => self.save(&name, text),
            ("toml", _) => self.save("intake.toml", text),
            ("sql", _) => drop(self.db.run(text)),
            ("console", _) => {
                let exchange = |exchange: &str| {
                    let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
                    let (shown, printed) = (shown.trim_end(), self.output_of(command));
                    let is_true = fits(shown, printed.trim_end()) && !shown.is_empty();
                    format!("$ {command}\n{}", if is_true { format!("{shown}\n") } else { printed })
                };
                return format!("console\n{}", text[2..].split("\n$ ").map(exchange).collect::<String>());
            }
            _ => panic!("unknown block: {language}"),
        }
        block.into()
    }
}

/// Line by line, with at most one … in each.
fn fits(shown: &str, printed: &str) -> bool {
    let line_fits = |(shown, printed): (&str, &str)| match shown.split_once('…') {
        Some((start, end)) => printed.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => shown == printed,
    };
    shown.lines().count() == printed.lines().count() && shown.lines().zip(printed.lines()).all(line_fits)
}

/// Only the sections that need this program, or those that need none.
fn follow_page(name: &str, program: Option<&str>, environment: &[(String, String)]) {
    let (cluster, page) = (Cluster::start(), std::fs::read_to_string(project_path(&format!("docs/{name}"))).unwrap());
    let follow_section = |section: &str| {
        if section.split("<!-- needs: ").nth(1).and_then(|rest| rest.split(' ').next()) != program {
            return section.to_owned();
        }
        let mut reader = Reader { environment: environment.into(), ..Reader::new(&cluster, section) };
        let piece = |(place, piece): (usize, &str)| {
            if place % 2 == 1 {
                return reader.follow(piece);
            }
            reader.obey_comments(piece);
            piece.to_owned()
        };
        section.split("```").enumerate().map(piece).collect::<Vec<_>>().join("```")
    };
    let present = page.split("\n## ").map(follow_section).collect::<Vec<_>>().join("\n## ");
    let copy = format!("target/{}{name}", program.map_or(String::new(), |program| format!("{program}-")));
    std::fs::write(project_path(&copy), &present).unwrap();
    let has_section = page.contains(&program.map_or("\n$ ".into(), |program| format!("<!-- needs: {program} ")));
    assert!(present == page && has_section, "compare {copy} with docs/{name}");
}

#[test]
fn the_cookbook_prints_what_it_shows() {
    follow_page("cookbook.md", None, &[]);
}

#[test]
fn the_walkthroughs_print_what_they_show() {
    follow_page("walkthroughs.md", None, &[]);
}

#[test]
#[cfg_attr(not(installed = "duckdb"), ignore = "needs duckdb")]
fn the_recipe_for_parquet_prints_what_it_shows() {
    follow_page("cookbook.md", Some("duckdb"), &[]);
}

#[test]
#[cfg_attr(not(all(installed = "minio", installed = "aws")), ignore = "needs minio and aws")]
fn the_recipe_for_s3_prints_what_it_shows() {
    let store = Service::minio("acme-exports", "stock/north.csv", "sku,count\ntea,10\nrice,20\n");
    follow_page("cookbook.md", Some("aws"), &store.s3_settings());
}
