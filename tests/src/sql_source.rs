//! The extension's SQL as text: its files in the order of installation, and their statements.

use std::io::Read;

use crate::driver::project_path;

pub struct File {
    /// From `sql/`.
    pub path: String,
    pub text: String,
}

pub fn files() -> Vec<File> {
    let read = |path: &str| std::fs::read_to_string(project_path(path)).expect(path);
    let order = read("sql/order.txt");
    let paths = order.lines().filter(|line| !line.starts_with('#'));
    paths.map(|path| File { text: read(&format!("sql/{path}")), path: path.into() }).collect()
}

/// The installation script of a released version.
pub fn frozen(version: &str) -> String {
    let (file, mut sql) = (std::fs::File::open(project_path(&format!("sql/frozen/{version}.sql.gz"))), String::new());
    flate2::read::GzDecoder::new(file.expect(version)).read_to_string(&mut sql).unwrap();
    sql
}

pub fn released_versions() -> Vec<String> {
    let version = |entry: std::io::Result<std::fs::DirEntry>| {
        entry.unwrap().file_name().to_str().unwrap().trim_end_matches(".sql.gz").to_owned()
    };
    std::fs::read_dir(project_path("sql/frozen")).unwrap().map(version).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Routine,
    View,
    Table,
    Sequence,
    Composite,
    Enum,
    Trigger,
    Comment,
    Alteration,
    Block,
    Other,
}

pub struct Statement {
    pub text: String,
}

/// Each begins at the start of a line, and ends with a semicolon that ends a line outside `$$`.
pub fn statements(sql: &str) -> Vec<Statement> {
    let (mut statements, mut text) = (Vec::new(), String::new());
    for line in sql.lines() {
        if text.is_empty()
            && !["CREATE ", "ALTER TABLE ", "COMMENT ", "DO ", "SELECT "].iter().any(|word| line.starts_with(word))
        {
            continue;
        }
        text += line;
        if line.ends_with(';') && text.matches("$$").count() % 2 == 0 {
            statements.push(Statement { text: std::mem::take(&mut text) });
        } else {
            text.push('\n');
        }
    }
    statements
}

impl Statement {
    pub fn words(&self) -> Vec<&str> {
        self.text.split_whitespace().collect()
    }

    pub fn kind(&self) -> Kind {
        match self.words()[..] {
            ["CREATE", "FUNCTION" | "PROCEDURE", ..] => Kind::Routine,
            ["CREATE", "VIEW", ..] => Kind::View,
            ["CREATE", "TABLE", ..] => Kind::Table,
            ["CREATE", "SEQUENCE", ..] => Kind::Sequence,
            ["CREATE", "TYPE", _, "AS", "ENUM", ..] => Kind::Enum,
            ["CREATE", "TYPE", _, "AS", ..] => Kind::Composite,
            ["ALTER", ..] => Kind::Alteration,
            ["CREATE", "TRIGGER", ..] => Kind::Trigger,
            ["COMMENT", ..] => Kind::Comment,
            ["DO", ..] => Kind::Block,
            _ => Kind::Other,
        }
    }

    /// The name in the schema `intake` that it defines.
    pub fn defines(&self) -> Option<&str> {
        let ["CREATE", _, name, ..] = self.words()[..] else { return None };
        name.strip_prefix("intake.")?.split('(').next()
    }
}
