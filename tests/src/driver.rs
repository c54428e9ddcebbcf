//! Runs the real `pg-intake` binary.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use tempfile::TempDir;

use crate::database::Database;

pub fn project_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub struct Driver {
    program: PathBuf,
    directory: Arc<TempDir>,
    environment: Vec<(String, String)>,
}

impl Driver {
    /// `config` becomes intake.toml; the database is named by the PG* variables.
    pub fn new(database: &Database, config: &str) -> Self {
        let program = project_path("target/release/pg-intake");
        let driver = Self { program, directory: tempfile::tempdir().unwrap().into(), environment: Vec::new() };
        driver.write("intake.toml", config);
        driver
            .env("PGHOST", &database.host)
            .env("PGPORT", &database.port.to_string())
            .env("PGUSER", "postgres")
            .env("PGDATABASE", &database.name)
    }

    pub fn with_program(self, program: PathBuf) -> Self {
        Self { program, ..self }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// Of a file beside its configuration.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Starts the driver by way of `launcher`, a program and its arguments, which may be empty.
    pub fn start_under(&self, launcher: &[&str], arguments: &[&str]) -> Running {
        let mut words = launcher.iter().copied().chain(self.program.to_str()).chain(arguments.iter().copied());
        let output = tempfile::tempdir().unwrap();
        let child = Command::new(words.next().unwrap())
            .args(words)
            .current_dir(self.directory.path())
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .envs(self.environment.iter().cloned())
            .stdin(Stdio::null())
            .stdout(File::create(output.path().join("stdout")).unwrap())
            .stderr(File::create(output.path().join("stderr")).unwrap())
            .spawn()
            .unwrap();
        Running { child, output, _directory: self.directory.clone() }
    }

    pub fn start(&self, arguments: &[&str]) -> Running {
        self.start_under(&[], arguments)
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.start(arguments).finish()
    }
}

pub struct Running {
    child: Child,
    output: TempDir,
    _directory: Arc<TempDir>,
}

impl Running {
    /// `name` is as for `kill -s`.
    pub fn signal(&self, name: &str) {
        crate::cluster::succeed(Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.child.id())]));
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed so far.
    pub fn output(&self) -> String {
        ["stdout", "stderr"].map(|name| std::fs::read_to_string(self.output.path().join(name)).unwrap()).concat()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn finish(mut self) -> Finished {
        crate::eventually("the driver exits", || !self.is_running());
        self.wait()
    }

    /// With no limit on the time.
    pub fn wait(mut self) -> Finished {
        self.child.wait().unwrap();
        let read = |name| std::fs::read_to_string(self.output.path().join(name)).unwrap();
        Finished { stdout: read("stdout"), stderr: read("stderr"), code: self.child.wait().unwrap().code() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.output());
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.output().contains(words), "no \"{words}\" in:\n{}", self.output());
        self
    }

    pub fn output(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    /// The lines that `--json` printed.
    pub fn json(&self) -> Vec<serde_json::Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }
}
