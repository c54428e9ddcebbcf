//! The ways in which a table's rows come to lie elsewhere than in the table.

use std::path::Path;

use crate::cluster::Cluster;
use crate::database::{Database, Session};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Engine {
    Inheritance,
    Timescale,
    Citus,
}

/// A database with the engine, and the servers that it has to itself.
pub struct Installation {
    pub db: Database,
    pub servers: Vec<Cluster>,
}

fn preloading(settings: &str) -> Cluster {
    let cluster = Cluster::create(Path::new(""), &[]);
    cluster.configure(settings);
    cluster.started()
}

impl Engine {
    /// Citus has a coordinator and two workers, and only the coordinator has pg_intake.
    pub fn install(self) -> Installation {
        match self {
            Self::Inheritance => Installation { db: Database::read_committed(""), servers: Vec::new() },
            Self::Timescale => {
                let server = preloading("shared_preload_libraries = timescaledb\ntimescaledb.telemetry_level = off");
                let mut db = server.database("").ordinary();
                db.run("CREATE EXTENSION timescaledb");
                Installation { db, servers: vec![server] }
            }
            Self::Citus => {
                let settings = "shared_preload_libraries = citus\ncitus.enable_statistics_collection = off";
                let servers = Vec::from([settings; 3].map(preloading));
                let mut db = Database::existing(servers[0].port, "postgres");
                db.run("CREATE EXTENSION citus");
                db.run(&format!("SELECT citus_set_coordinator_host('127.0.0.1', {})", servers[0].port));
                for worker in &servers[1..] {
                    Database::existing(worker.port, "postgres").run("CREATE EXTENSION citus");
                    db.run(&format!("SELECT citus_add_node('127.0.0.1', {})", worker.port));
                }
                db.run("SET citus.enable_ddl_propagation = off");
                db.run("CREATE EXTENSION pg_intake");
                db.reconnect();
                Installation { db, servers }
            }
        }
    }

    /// Spreads an empty table by one of its columns, into a few pieces. A hypertable's must be a small integer or a date.
    pub fn spread(self, session: &mut Session, table: &str, column: &str) {
        let is_date = format!("SELECT intake._column_type('{table}', '{column}') LIKE '%date'");
        let sql = match self {
            Self::Inheritance => format!(
                "CREATE TABLE {table}_0 (LIKE {table} INCLUDING ALL); CREATE TABLE {table}_1 (LIKE {table} INCLUDING ALL);
                 ALTER TABLE {table}_0 INHERIT {table}; ALTER TABLE {table}_1 INHERIT {table};
                 CREATE OR REPLACE FUNCTION route_{table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                     IF hashtext(to_jsonb(NEW.{column})::text) % 2 = 0 THEN INSERT INTO public.{table}_0 SELECT NEW.*;
                     ELSE INSERT INTO public.{table}_1 SELECT NEW.*; END IF;
                     RETURN NULL;
                 END $$;
                 CREATE TRIGGER route BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION route_{table}()"
            ),
            Self::Timescale => {
                let width = if session.run(&is_date) == "t" { "interval '3 days'" } else { "3" };
                format!("SELECT create_hypertable('{table}', by_range('{column}', {width}))")
            }
            Self::Citus => format!("SELECT create_distributed_table('{table}', '{column}', shard_count => 4)"),
        };
        session.run(&sql);
    }
}
