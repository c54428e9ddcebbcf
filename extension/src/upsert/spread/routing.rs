//! Whether a table's children are its partitions, or something to leave alone, such as an archive. Only what an insert
//! does can tell, so a child's row is inserted once more, and that is rolled back.

use std::cell::RefCell;
use std::collections::HashMap;

use pgrx::pg_sys::OIDOID;

use crate::base::sql_text::{list, quoted};
use crate::pg::catch::{Ending, subtransaction};
use crate::pg::error::Result;
use crate::pg::spi::{Access, Spi};
use crate::pg::table::Table;
use crate::pg::{Oid, Value};

/// A trigger may drop or refuse some rows, so several are tried.
const MOST_TRIES: usize = 5;

thread_local! {
    /// By table: its `VERSIONS` at the time, and what was found.
    static FOUND: RefCell<HashMap<Oid, (String, bool)>> = RefCell::default();
}

/// Changes with the table's INSTEAD rules and BEFORE INSERT row triggers. NULL if it has none, or no children.
const VERSIONS: &str = "
    SELECT pg_catalog.string_agg(v.version, ' ') FROM pg_catalog.pg_class c, (
        SELECT r.xmin::pg_catalog.text FROM pg_catalog.pg_rewrite r
        WHERE r.ev_class OPERATOR(pg_catalog.=) $1 AND r.ev_type OPERATOR(pg_catalog.=) '3' AND r.is_instead
        UNION ALL
        SELECT pg_catalog.concat(g.xmin, '/', f.xmin) FROM pg_catalog.pg_trigger g
        JOIN pg_catalog.pg_proc f ON f.oid OPERATOR(pg_catalog.=) g.tgfoid
        WHERE g.tgrelid OPERATOR(pg_catalog.=) $1 AND (g.tgtype OPERATOR(pg_catalog.&) 7::pg_catalog.int2) OPERATOR(pg_catalog.=) 7
    ) v(version) WHERE c.oid OPERATOR(pg_catalog.=) $1 AND c.relhassubclass";

/// How many rows this transaction has tried to put into the table itself, and into those below it.
const INSERTS: &str = "
    WITH RECURSIVE heirs(id) AS (
        SELECT i.inhrelid FROM pg_catalog.pg_inherits i WHERE i.inhparent OPERATOR(pg_catalog.=) $1
        UNION SELECT i.inhrelid FROM heirs JOIN pg_catalog.pg_inherits i ON i.inhparent OPERATOR(pg_catalog.=) id
    )
    SELECT pg_catalog.pg_stat_get_xact_tuples_inserted($1),
        pg_catalog.sum(pg_catalog.pg_stat_get_xact_tuples_inserted(id))::pg_catalog.int8 FROM heirs";

pub fn sends_rows_to_children(spi: &Spi, table: &Table) -> Result<bool> {
    let mut versions = None;
    spi.prepare(VERSIONS.into(), &[OIDOID], Access::Any)
        .query(&[Some(table.oid.into())], |row| versions = row[0].map(Value::spelled));
    let Some(versions) = versions else { return Ok(false) };
    if let Some(known) = FOUND.with_borrow(|found| found.get(&table.oid).filter(|it| it.0 == versions).map(|it| it.1)) {
        return Ok(known);
    }
    let (name, in_child) = (&table.name, format!("t.tableoid OPERATOR(pg_catalog.<>) {}", table.oid.to_u32()));
    let exists = |rows: String| spi.prepare_once(&format!("SELECT FROM {rows} LIMIT 1"), &[]).run(&[]) > 0;
    // While no child has a row, it does no harm to look in them too, and the first may be about to get one.
    if !exists(format!("{name} t WHERE {in_child}")) {
        return Ok(true);
    }
    let given = table.shape.attributes.iter().filter(|attribute| !table.is_computed(attribute));
    let columns = list(given.map(|attribute| quoted(&attribute.name)), ", ");
    for skipped in 0..MOST_TRIES {
        let rows = format!("SELECT {columns} FROM {name} t WHERE {in_child} LIMIT 1 OFFSET {skipped}");
        if let Some(is_routed) =
            try_insert(spi, table, &format!("INSERT INTO {name} ({columns}) OVERRIDING SYSTEM VALUE {rows}"))?
        {
            FOUND.with_borrow_mut(|found| found.insert(table.oid, (versions, is_routed)));
            return Ok(is_routed);
        }
    }
    // What earlier inserts did is then all there is to go by.
    Ok(!exists(format!("ONLY {name}")))
}

/// `None` if the row reached none of the tables. One that a unique index refuses has reached its table.
fn try_insert(spi: &Spi, table: &Table, insert: &str) -> Result<Option<bool>> {
    let count = || {
        let (statement, mut counts) = (spi.prepare(INSERTS.into(), &[OIDOID], Access::Any), [0; 2]);
        statement.query(&[Some(table.oid.into())], |row| counts = [0, 1].map(|at| row[at].map_or(0, Value::as_i64)));
        counts
    };
    let before = count();
    match subtransaction(Ending::Undo, || Ok(spi.prepare_once(insert, &[]).run(&[]))) {
        // Lost connections, deadlocks, lack of resources, lock timeouts and cancels.
        Err(error) if error.code.in_class(&["08", "40", "53", "55", "57"]) => return Err(error),
        _ => {}
    }
    let [own, below] = count();
    Ok((own > before[0] || below > before[1]).then_some(own == before[0]))
}
