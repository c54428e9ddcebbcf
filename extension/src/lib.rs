//! pg_intake: collects data from remote APIs into a database that also serves users.

mod error;
mod pg;
mod settings;
mod upsert;

pgrx::pg_module_magic!();

pgrx::extension_sql_file!("../sql/schema.sql", bootstrap);
pgrx::extension_sql_file!("../sql/upsert.sql");

#[cfg(any(test, feature = "pg_test"))]
#[path = "../../pgrx-tests/mod.rs"]
mod in_server;

/// What `cargo pgrx test` asks of the crate.
#[cfg(test)]
mod pg_test {
    pub fn setup(_options: Vec<&str>) {}

    pub fn postgresql_conf_options() -> Vec<&'static str> {
        Vec::new()
    }
}
