//! The database belongs to its service: no input, role or setting of the server lets us crash it or hold it up.

mod contention;
mod crashes;
mod memory;
mod operators;
mod parts;
mod replication;
mod rights;
mod scheduling;
mod settings;
mod subscribers;
mod waste;

use std::process::Command;

use intake_tests::cluster::{Cluster, succeed};
use intake_tests::database::{Database, Session, literal};
use intake_tests::driver::Driver;
use intake_tests::eventually;
use intake_tests::sites::items;

use crate::jobs::access::with_level;
use crate::jobs::{apply, claim, defined, finish, read_page, start};
use crate::{collector, last_run};

const REJECT: &str = r#"settings => '{"on_bad_record": "reject"}'"#;

/// An SQL expression for a JSON array of `count` objects, whose `members` may use their number `n`.
fn generated(count: usize, members: &str) -> String {
    format!("(SELECT json_agg(json_build_object({members})) FROM generate_series(1, {count}) n)")
}

/// Has each row that is written to `table` run `body` first.
pub fn before_each_row(table: &str, body: &str) -> String {
    format!(
        "CREATE FUNCTION before_row_of_{table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
         CREATE TRIGGER before_row BEFORE INSERT OR UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION before_row_of_{table}();"
    )
}

/// Compiles `source`, and gives the SQL that creates its function `name()`.
fn c_function(cluster: &Cluster, name: &str, source: &str) -> String {
    let (file, library) = (format!("{name}.c"), format!("{name}.so"));
    cluster.write(&file, source.as_bytes());
    let headers = ["--includedir-server", "--includedir"]
        .map(|part| format!("-I{}", succeed(Command::new("pg_config").arg(part)).trim()));
    succeed(cluster.command("cc").args(["-shared", "-fPIC", "-D_GNU_SOURCE", "-o", &library, &file]).args(headers));
    format!("CREATE FUNCTION {name}() RETURNS void LANGUAGE c AS '{}/{library}';", cluster.path().display())
}
