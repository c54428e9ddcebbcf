//! The black-box tests: a real server, the real driver, and simulated sites.

mod asking;
mod audits;
mod cases;
mod checks;
mod driver;
mod everyday;
mod examples;
mod host;
mod jobs;
mod load;
mod monitoring;
mod outbox;
mod privacy;
mod production;
mod programs;
mod proof;
mod protection;
mod scene;
mod serving;
mod sources;
mod upsert;
mod values;

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::Site;
use intake_tests::sites::items;

/// Table `t`, and a driver whose job `t` reads it from `site`.
fn collector(site: &Site, extra: &str) -> (Database, Driver) {
    let db = Database::new(items::TABLE);
    let driver = Driver::new(&db, &items::job("t", site, extra));
    (db, driver)
}

/// Columns of the newest run.
fn last_run(db: &mut Database, columns: &str) -> String {
    db.run(&format!("SELECT {columns} FROM intake.runs ORDER BY id DESC LIMIT 1"))
}

/// Has each statement that inserts into `table` run `body` first.
fn before_insert(table: &str, body: &str) -> String {
    format!(
        "CREATE FUNCTION before_{table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NULL; END $$;
         CREATE TRIGGER before_insert BEFORE INSERT ON {table} EXECUTE FUNCTION before_{table}();"
    )
}
