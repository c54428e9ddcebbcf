//! What a production database asks of an extension: backups, upgrades, standbys, faults and a true manual.

mod api;
mod api_growth;
mod backup;
mod fuzz;
mod layout;
mod manual;
mod recipes;
mod reference;
mod roles;
pub mod stored;
mod torture;
pub mod upgrade;

use intake_tests::cluster::{Cluster, succeed};
use intake_tests::database::{Database, Session};
use intake_tests::driver::{Driver, project_path};

pub fn public_views(session: &mut Session) -> Vec<String> {
    let views = r"SELECT oid::regclass FROM pg_class WHERE relnamespace = 'intake'::regnamespace AND relkind = 'v' AND relname NOT LIKE '\_%' ORDER BY relname";
    session.run(views).lines().map(String::from).collect()
}
