use pgrx::pg_sys;

use super::{Test, run};
use crate::pg::Value;
use crate::pg::catch::{Ending, subtransaction};
use crate::pg::memory::scratch;
use crate::pg::spi::{Access, connect};

pub const TESTS: &[Test] = named![
    a_statement_survives_its_eviction_from_the_kept_plans,
    an_error_leaves_neither_scratch_memory_nor_planner_switches,
];

fn a_statement_survives_its_eviction_from_the_kept_plans() {
    let mut rows = Vec::new();
    connect(|spi| {
        let echo = spi.prepare("SELECT $1, $2".into(), &[pg_sys::INT4OID; 2], Access::Any);
        for number in 0..300 {
            spi.prepare(format!("SELECT {number}"), &[], Access::Any);
        }
        Ok(echo.query(&[Some(7.into()), None], |row| rows.extend(row.iter().map(|v| v.map(Value::as_i32)))))
    })
    .unwrap();
    assert_eq!(rows, [Some(7), None]);
}

fn an_error_leaves_neither_scratch_memory_nor_planner_switches() {
    connect(|spi| {
        let failing = spi.prepare("SELECT 1 / 0".into(), &[], Access::ByAddress);
        let work = || Ok(scratch(|_| failing.run(&[])));
        assert_eq!(subtransaction(Ending::Keep, work).unwrap_err().message, "division by zero");
        assert_eq!(run("SELECT FROM pg_backend_memory_contexts WHERE name = 'pg_intake scratch'")?, 0);
        assert_eq!(run("SELECT WHERE current_setting('enable_seqscan')::bool")?, 1);
        Ok(())
    })
    .unwrap();
}
