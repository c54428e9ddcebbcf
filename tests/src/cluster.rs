//! A PostgreSQL cluster of one's own, for tests that restart it, reconfigure it or need it idle.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::database::Database;

pub struct Cluster {
    directory: TempDir,
    pub port: u16,
    /// Where its programs are. An empty path looks on PATH.
    programs: PathBuf,
}

/// The user and group to run servers as, when the tests run as root.
fn server_user() -> Option<(u32, u32)> {
    let id = |arguments: &[&str]| {
        let output = Command::new("id").args(arguments).output().unwrap();
        String::from_utf8_lossy(&output.stdout).trim().parse::<u32>().unwrap()
    };
    (id(&["-u"]) == 0).then(|| (id(&["-u", "postgres"]), id(&["-g", "postgres"])))
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Runs a program to its end, and fails the test with its output if it fails.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {stdout}{stderr}");
    stdout.into_owned()
}

impl Cluster {
    pub fn start() -> Self {
        Self::create(Path::new(""), &[]).started()
    }

    /// With the locale `de_DE.UTF-8`, whether or not the system has it.
    pub fn speaking_german() -> Self {
        let cluster = Self::start();
        succeed(cluster.command("localedef").args(["-i", "de_DE", "-f", "UTF-8", "./de_DE.UTF-8"]));
        succeed(cluster.command("pg_ctl").env("LOCPATH", cluster.path()).args([
            "-D",
            "data",
            "-l",
            "server.log",
            "restart",
        ]));
        cluster
    }

    fn empty(programs: &Path) -> Self {
        let cluster = Self { directory: tempfile::tempdir().unwrap(), port: free_port(), programs: programs.into() };
        give_to_server(cluster.path());
        cluster
    }

    /// `options` go to initdb.
    pub fn create(programs: &Path, options: &[&str]) -> Self {
        let cluster = Self::empty(programs);
        succeed(
            cluster
                .command("initdb")
                .args("-D data -U postgres -A trust -E UTF8 --locale=C.UTF-8 --no-sync".split(' '))
                .args(options),
        );
        cluster
    }

    pub fn started(self) -> Self {
        let socket = self.path().display();
        self.configure(&format!(
            "port = {}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = '{socket}'",
            self.port
        ));
        self.control(&["start"]);
        self
    }

    pub fn standby(&self) -> Self {
        let standby = Self::empty(&self.programs);
        succeed(
            standby
                .command("pg_basebackup")
                .args("-D data -h 127.0.0.1 -U postgres -R -c fast --no-sync -p".split(' '))
                .arg(self.port.to_string()),
        );
        standby.started()
    }

    /// Stops at once. The standby, which is stopped too, is promoted at this address.
    pub fn fail_over_to(&mut self, mut standby: Self) {
        self.control(&["stop", "-m", "immediate"]);
        standby.configure("primary_conninfo = ''\nhot_standby = off");
        standby.port = self.port;
        *self = standby.started();
        self.control(&["promote"]);
        let mut probe = self.command("pg_isready");
        probe.args(["-q", "-h", "127.0.0.1", "-p", &self.port.to_string()]);
        crate::eventually("it takes connections", || probe.status().unwrap().success());
        // Or pg_ctl would not wait for the recovery after a later crash.
        self.configure("hot_standby = on");
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// A program that runs as the server's user, in the cluster's directory.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(self.path()).env("HOME", self.path());
        if let Some((user, group)) = server_user() {
            command.uid(user).gid(group);
        }
        command
    }

    /// Writes a file that only the server's user can read.
    pub fn write(&self, name: &str, contents: &[u8]) {
        let path = self.path().join(name);
        std::fs::write(&path, contents).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        give_to_server(&path);
    }

    /// Adds lines to postgresql.conf; they count from the next start.
    pub fn configure(&self, lines: &str) {
        let mut file = std::fs::File::options().append(true).open(self.path().join("data/postgresql.conf")).unwrap();
        writeln!(file, "{lines}").unwrap();
    }

    pub fn control(&self, arguments: &[&str]) {
        succeed(self.command("pg_ctl").args(["-D", "data", "-l", "server.log", "-w"]).args(arguments));
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.path().join("server.log")).unwrap()
    }

    pub fn postmaster_pid(&self) -> String {
        std::fs::read_to_string(self.path().join("data/postmaster.pid")).unwrap().lines().next().unwrap().to_owned()
    }

    pub fn database(&self, schema: &str) -> Database {
        Database::on("127.0.0.1", self.port, schema)
    }
}

fn give_to_server(path: &Path) {
    if let Some((user, group)) = server_user() {
        chown(path, Some(user), Some(group)).unwrap();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl").args(["-D", "data", "stop", "-m", "immediate"]).output();
    }
}
