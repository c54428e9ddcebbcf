//! pg_intake: collects data from remote APIs into a database that also serves users.

mod audits;
mod base;
mod cases;
mod checks;
mod jobs;
mod outbox;
mod pg;
mod protection;
mod sources;
mod upsert;
mod workflow;

#[cfg(feature = "server_tests")]
#[path = "../server-tests/mod.rs"]
mod server_tests;

pgrx::pg_module_magic!();
