//! API servers that others wrote, on loopback. `tests/servers` has their settings.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command};

use tempfile::TempDir;

use crate::driver::project_path;

pub struct Server {
    /// With no trailing slash.
    pub url: String,
    child: Child,
    directory: TempDir,
}

fn python() -> Command {
    let mut python = Command::new(std::env::var_os("INTAKE_TEST_PYTHON").expect("run the tests with scripts/test"));
    python.current_dir(project_path("tests/servers")).env("PYTHONDONTWRITEBYTECODE", "1");
    python
}

fn data(directory: &TempDir) -> PathBuf {
    directory.path().join("data.db")
}

/// Runs statements in SQLite, and gives the last one's rows as `Session::run` would.
fn sqlite(directory: &TempDir, sql: &str) -> String {
    let program = "import sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=30)
for statement in sys.argv[2].split(';'): rows = db.execute(statement).fetchall()
db.commit()
for row in rows: print(*('' if value is None else value for value in row), sep='|')";
    let output = python().args(["-c", program]).arg(data(directory)).arg(sql).output().unwrap();
    assert!(output.status.success(), "{sql}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

impl Server {
    /// Django REST framework with simplejwt, django-oauth-toolkit and Strawberry.
    pub fn shop() -> Self {
        Self::start(tempfile::tempdir().unwrap(), &["-m", "shop"])
    }

    /// Datasette, on a database named `data` that `sql` fills.
    pub fn datasette(sql: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        sqlite(&directory, sql);
        Self::start(directory, &["-m", "datasette", "serve", "--host", "127.0.0.1", "--port", "0"])
    }

    fn start(directory: TempDir, arguments: &[&str]) -> Self {
        let path = directory.path().join("log");
        let log = File::create(&path).unwrap();
        let child = python().args(arguments).arg(data(&directory)).stdout(log.try_clone().unwrap()).stderr(log).spawn();
        let mut server = Self { url: String::new(), child: child.unwrap(), directory };
        crate::eventually("the server listens", || {
            let said = std::fs::read_to_string(&path).unwrap();
            assert!(server.child.try_wait().unwrap().is_none(), "{said}");
            server.url =
                said.split_whitespace().find(|word| word.starts_with("http://127.0.0.1:")).unwrap_or("").into();
            !server.url.is_empty()
        });
        server
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        sqlite(&self.directory, sql)
    }

    /// See `tests/servers/shop/knobs.py`.
    pub fn turn(&self, knob: &str, value: i64) {
        self.sql(&format!("REPLACE INTO shop_knob VALUES ('{knob}', {value})"));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
