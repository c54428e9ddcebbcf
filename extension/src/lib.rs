//! pg_intake: collects data from remote APIs into a database that also serves users.

mod error;
mod pg;
mod settings;
mod upsert;

pgrx::pg_module_magic!();

pgrx::extension_sql_file!("../sql/schema.sql", bootstrap);
pgrx::extension_sql_file!("../sql/upsert.sql");
