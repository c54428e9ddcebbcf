//! A spread table keeps its rows neither in its own heap nor in declared partitions, but in Citus shards, TimescaleDB
//! chunks or inheritance children. Its own index and `ctid` cannot find them, so they are read and written by key, in
//! statements that the engine passes on.

pub mod groups;
mod routing;

use pgrx::pg_sys::OIDOID;

use crate::base::sql_text::literal;
use crate::pg::catch::Ending;
use crate::pg::error::{Error, Result, SqlState, raise};
use crate::pg::spi::{Access, Spi};
use crate::pg::table::Table;
use crate::pg::{Value, names, settings};

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    /// A trigger or rule sends new rows to the tables that inherit from it.
    Inheritance,
    /// A chunk spans this many seconds, or steps of an integer.
    Timescale {
        chunk_width: f64,
    },
    Citus,
}

#[derive(Clone, Copy)]
pub struct Spread {
    pub engine: Engine,
    /// The column that decides on a row's shard or chunk.
    column: Option<usize>,
    /// A compressed chunk has no row locks, and neither has a shard with copies.
    pub has_row_locks: bool,
}

/// Each query gives the deciding column, whether rows can be locked, and a chunk's width.
const CITUS: &str = "
    SELECT pg_catalog.column_to_column_name(logicalrelid, partkey),
        partkey IS NULL OR repmodel OPERATOR(pg_catalog.=) 's', 0::pg_catalog.int8
    FROM pg_catalog.pg_dist_partition WHERE logicalrelid OPERATOR(pg_catalog.=) $1";

const TIMESCALE: &str = "
    SELECT d.column_name::pg_catalog.text, NOT h.compression_enabled,
        COALESCE(d.integer_interval, pg_catalog.date_part('epoch', d.time_interval)::pg_catalog.int8)
    FROM pg_catalog.pg_class c
    JOIN pg_catalog.pg_namespace n ON n.oid OPERATOR(pg_catalog.=) c.relnamespace
    JOIN timescaledb_information.hypertables h
      ON h.hypertable_schema OPERATOR(pg_catalog.=) n.nspname AND h.hypertable_name OPERATOR(pg_catalog.=) c.relname
    JOIN timescaledb_information.dimensions d
      ON d.hypertable_schema OPERATOR(pg_catalog.=) n.nspname AND d.hypertable_name OPERATOR(pg_catalog.=) c.relname
    WHERE c.oid OPERATOR(pg_catalog.=) $1 AND d.dimension_number OPERATOR(pg_catalog.=) 1";

const FOREIGN_CHILD: &str = "
    WITH RECURSIVE heirs(id) AS (
        SELECT $1
        UNION SELECT i.inhrelid FROM heirs JOIN pg_catalog.pg_inherits i ON i.inhparent OPERATOR(pg_catalog.=) id
    )
    SELECT id FROM heirs JOIN pg_catalog.pg_foreign_table f ON f.ftrelid OPERATOR(pg_catalog.=) id LIMIT 1";

impl Spread {
    pub fn of(spi: &Spi, table: &Table) -> Result<Option<Self>> {
        let ask = |sql: &str, engine: fn(f64) -> Engine| {
            let mut spread = None;
            spi.prepare(sql.into(), &[OIDOID], Access::Any).query(&[Some(table.oid.into())], |row| {
                let name = row[0].map(Value::spelled);
                spread = Some(Self {
                    engine: engine(row[2].map_or(1, Value::as_i64).max(1) as f64),
                    column: table.shape.attributes.iter().position(|attribute| Some(&attribute.name) == name.as_ref()),
                    has_row_locks: row[1].is_some_and(Value::as_bool),
                });
            });
            spread
        };
        if names::has_relation(c"pg_catalog", c"pg_dist_partition")
            && let Some(spread) = ask(CITUS, |_| Engine::Citus)
        {
            return Ok(Some(spread));
        }
        if names::has_relation(c"timescaledb_information", c"hypertables")
            && let Some(spread) = ask(TIMESCALE, |chunk_width| Engine::Timescale { chunk_width })
        {
            return Ok(Some(spread));
        }
        let is_routed = table.may_route_rows && routing::sends_rows_to_children(spi, table)?;
        let inherited = is_routed.then_some(Self { engine: Engine::Inheritance, column: None, has_row_locks: true });
        inherited.map(|spread| refuse_foreign_children(spi, table).map(|()| spread)).transpose()
    }

    /// How to search by one of the table's indexes. An index scan is forced only for uncompressed TimescaleDB chunks,
    /// which are sure to have the index and are planned on this server.
    pub fn access_by_index(self) -> Access {
        match self.engine {
            Engine::Timescale { .. } if self.has_row_locks => Access::ByArgumentsAndIndex,
            _ => Access::ByArguments,
        }
    }

    /// Runs statements that write or lock rows. The watchdog sees no wait on a Citus worker, so each worker is told its
    /// `lock_timeout`, and afterwards to forget it.
    pub fn limiting_waits<T>(self, spi: &Spi, work: impl FnOnce() -> T) -> T {
        if self.engine != Engine::Citus {
            return work();
        }
        let tell_workers = |value: &str| {
            let set = || Ok(spi.prepare(format!("SET LOCAL lock_timeout TO {value}"), &[], Access::Any).run(&[]));
            let propagated = || settings::with(c"citus.propagate_set_commands", "local", Ending::Undo, set);
            propagated().unwrap_or_else(|error| raise(error))
        };
        let limited = || {
            tell_workers(&literal(&settings::get(c"lock_timeout")));
            // Citus writes values as text under this session's settings, and the workers read them under their own.
            let result = settings::neutral(work);
            tell_workers("DEFAULT");
            Ok(result)
        };
        // Without this setting, an insert would open a connection for each shard.
        let frugal = || settings::with(c"citus.max_adaptive_executor_pool_size", "1", Ending::Keep, limited);
        // Without this setting, each worker could commit by itself, even if the call then fails.
        let result = settings::with(c"citus.function_opens_transaction_block", "on", Ending::Keep, frugal);
        result.unwrap_or_else(|error| raise(error))
    }
}

fn refuse_foreign_children(spi: &Spi, table: &Table) -> Result<()> {
    let mut child = None;
    let statement = spi.prepare(FOREIGN_CHILD.into(), &[OIDOID], Access::Any);
    statement.query(&[Some(table.oid.into())], |row| child = row[0].and_then(|oid| names::of_relation(oid.as_oid())));
    child.map_or(Ok(()), |child| {
        let message = format!("table {} keeps rows in the foreign table {child}", table.name);
        Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message)
            .hint("Its writes would not commit with ours. Write to the local children instead."))
    })
}
