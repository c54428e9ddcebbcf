//! Draining a backlog into a sink that costs nothing, with and without an old snapshot.

use std::time::{Duration, Instant};

use intake_tests::cluster::Cluster;
use intake_tests::database::Database;
use postgres::Statement;

use super::{EVENT, PLAIN, UNSENT};
use crate::measure::require;

const BATCH: usize = 500;
const BATCHES: usize = 1000;
const BATCHES_A_TURN: usize = 10;

#[derive(Clone, Copy)]
enum Kind {
    Ours,
    SkipLocked,
    Pgq,
}

struct Queue {
    kind: Kind,
    db: Database,
    claim: Statement,
    settle: Statement,
    took: Duration,
}

impl Queue {
    fn filled(cluster: &Cluster, kind: Kind) -> Self {
        let (schema, insert, claim, settle) = match kind {
            Kind::Ours => (
                "SELECT intake.define_sink('s')".into(),
                format!("SELECT count(intake.emit({EVENT}))"),
                "SELECT id, topic, key, payload::text, emitted_at, token FROM intake.claim_events('s', 500)",
                "SELECT intake.settle_events($1, $2)",
            ),
            Kind::SkipLocked => (
                [PLAIN, UNSENT].concat(),
                format!("INSERT INTO outbox (topic, key, payload) SELECT {EVENT}"),
                "SELECT id, topic, key, payload::text, emitted_at FROM outbox WHERE sent_at IS NULL ORDER BY id LIMIT 500 FOR UPDATE SKIP LOCKED",
                "UPDATE outbox SET sent_at = now() WHERE id = ANY ($1)",
            ),
            Kind::Pgq => (
                "CREATE EXTENSION pgq; SELECT pgq.create_queue('q'); SELECT pgq.register_consumer('q', 's')".into(),
                format!(
                    "SELECT count(pgq.insert_event('q', (r).f1::text, (r).f3::text, (r).f2, NULL, NULL, NULL)) FROM (SELECT ROW({}) r",
                    EVENT.replacen("'order.paid'", "text 'order.paid'", 1)
                ),
                "SELECT ev_id, ev_type, ev_extra1, ev_data, ev_time, b FROM pgq.next_batch('q', 's') b, pgq.get_batch_events(b)",
                "SELECT pgq.finish_batch($1)",
            ),
        };
        let mut db = cluster.database(&schema);
        for first in (0..BATCHES).map(|batch| batch * BATCH) {
            let rows = format!("{insert} FROM generate_series({first}, {first} + {BATCH} - 1) n");
            if let Kind::Pgq = kind {
                db.run(&format!("{rows}) e"));
                db.run("SELECT pgq.force_tick('q'); SELECT pgq.ticker('q')");
            } else {
                db.run(&rows);
            }
        }
        db.run("VACUUM ANALYZE");
        let [claim, settle] = [claim, settle].map(|sql| db.0.prepare(sql).unwrap());
        Self { kind, db, claim, settle, took: Duration::ZERO }
    }

    fn drain_batch(&mut self) {
        let (started, client) = (Instant::now(), &mut self.db.0);
        if let Kind::SkipLocked = self.kind {
            client.batch_execute("BEGIN").unwrap();
        }
        let rows = client.query(&self.claim, &[]).unwrap();
        let ids: Vec<i64> = rows.iter().map(|row| row.get(0)).collect();
        assert_eq!(ids.len(), BATCH);
        match self.kind {
            Kind::Ours => client.execute(&self.settle, &[&rows[0].get::<_, &str>(5), &ids]).map(drop),
            Kind::SkipLocked => client.execute(&self.settle, &[&ids]).and_then(|_| client.batch_execute("COMMIT")),
            Kind::Pgq => client.execute(&self.settle, &[&rows[0].get::<_, i64>(5)]).map(drop),
        }
        .unwrap();
        self.took += started.elapsed();
    }
}

pub fn run(cluster: &Cluster) -> bool {
    let mut queues =
        [Kind::Ours, Kind::SkipLocked, Kind::Pgq].map(|kind| [(); 2].map(|()| Queue::filled(cluster, kind)));
    queues[0][0].db.run("CHECKPOINT");
    let _snapshots = queues.each_ref().map(|[_, queue]| {
        let mut holder = queue.db.connect();
        holder.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        holder
    });
    for _ in 0..BATCHES / BATCHES_A_TURN {
        for queue in queues.as_flattened_mut() {
            (0..BATCHES_A_TURN).for_each(|_| queue.drain_batch());
        }
    }
    assert_eq!(queues[0][1].db.run("SELECT backlog, delivered FROM intake.outbox_status"), "0|500000");
    println!(
        "\n500,000 events in batches of {BATCH}, in events a second\n{:28}{:>10}{:>18}",
        "", "usual", "old snapshot held"
    );
    let rates =
        queues.each_ref().map(|pair| pair.each_ref().map(|queue| (BATCH * BATCHES) as f64 / queue.took.as_secs_f64()));
    for (name, [usual, held]) in ["claim_events, settle_events", "SKIP LOCKED and mark", "PgQ"].into_iter().zip(rates) {
        println!("{name:28}{usual:10.0}{held:18.0}");
    }
    let (speedup, kept) = (rates[0][0] / rates[1][0], rates[0][1] / rates[0][0] * 100.0);
    require(&format!("{speedup:.2}x as fast as SKIP LOCKED (at least 1.5x)"), speedup >= 1.5)
        & require(
            &format!("{:.2}x as fast as PgQ (at least 1x)", rates[0][0] / rates[2][0]),
            rates[0][0] >= rates[2][0],
        )
        & require(&format!("{kept:.0}% of that rate under an old snapshot (at least 70%)"), kept >= 70.0)
}
