//! `request.command`.

mod airbyte;
mod outputs;
mod processes;
mod real;
mod singer;

use intake_tests::database::Database;
use intake_tests::driver::{Driver, Finished};
use intake_tests::eventually;
use intake_tests::sites::items;
use serde_json::{Value, json};

/// A job `t` whose program is a shell script that the test writes.
struct Stage {
    db: Database,
    driver: Driver,
}

impl Stage {
    /// `arguments` are in TOML.
    fn new(schema: &str, arguments: &str, keys: &str, script: &str) -> Self {
        let db = Database::new(schema);
        let driver = Driver::new(&db, "");
        let temporary = driver.path("tmp");
        std::fs::create_dir(&temporary).unwrap();
        let stage = Self { db, driver: driver.env("TMPDIR", temporary.to_str().unwrap()) };
        stage.configure(arguments, keys).script(script);
        stage
    }

    fn configure(&self, arguments: &str, keys: &str) -> &Self {
        let job = format!("[jobs.t]\ntable = 't'\nrequest.command = ['sh', 'program.sh', {arguments}]\n{keys}");
        self.driver.write("intake.toml", job);
        self
    }

    fn script(&self, script: &str) -> &Self {
        self.driver.write("program.sh", script);
        self
    }

    /// Has the file `said` hold these messages.
    fn say(&self, messages: &[Value]) -> &Self {
        self.driver.write("said", String::from_iter(messages.iter().map(|message| format!("{message}\n"))));
        self
    }

    #[track_caller]
    fn run(&self, code: i32) -> Finished {
        let finished = self.driver.run(&["run"]).exits(code);
        assert!(self.is_tidy());
        finished
    }

    fn is_tidy(&self) -> bool {
        std::fs::read_dir(self.driver.path("tmp")).unwrap().next().is_none()
    }

    /// A file that the program has written.
    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.driver.path(name)).unwrap_or_default().trim_end().into()
    }

    fn ids(&mut self, table: &str) -> String {
        self.db.run(&format!("SELECT string_agg(id::text, ' ' ORDER BY id) FROM {table}"))
    }
}

/// The processes that work in the driver's directory.
fn processes_of(driver: &Driver) -> usize {
    let directory = driver.path("").canonicalize().unwrap();
    let places =
        std::fs::read_dir("/proc").unwrap().filter_map(|entry| std::fs::read_link(entry.ok()?.path().join("cwd")).ok());
    places.filter(|place| *place == directory).count()
}

/// Kills the driver, and waits until its program and its sessions have gone too.
fn kill(running: intake_tests::driver::Running, driver: &Driver, db: &mut Database) {
    drop(running);
    eventually("its processes have ended", || processes_of(driver) == 0);
    db.until(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg-intake'",
        "0",
    );
}
