//! What a page costs beyond its records, against the earlier releases, each on a server of its own.

use std::path::{Path, PathBuf};
use std::time::Duration;

use intake_tests::cluster::Cluster;
use intake_tests::driver::Driver;

use crate::measure::{Cost, alternate, cost, require};
use crate::notices;

const ROUNDS: usize = 11;
const PAGES: u32 = 1000;

/// Applies the same page again and again, each time in a transaction of its own. The commits are not timed.
const TIMED_PAGES: &str = "
    CREATE PROCEDURE timed_pages(records text, pages int, OUT seconds float8) LANGUAGE plpgsql AS $$
    DECLARE
        run bigint := intake.start_run('t');
        token text := (intake.claim_partition(run)).token;
        began timestamptz;
        answer intake.page_result;
    BEGIN
        seconds := 0;
        WHILE pages > 0 LOOP
            COMMIT;
            began := clock_timestamp();
            answer := intake.apply_page(token, records, to_jsonb(pages));
            seconds := seconds + extract(epoch FROM clock_timestamp() - began);
            IF answer.applied THEN
                token := answer.token;
                pages := pages - 1;
            END IF;
            PERFORM pg_sleep_for(answer.wait) WHERE answer.action = 'wait';
        END LOOP;
        PERFORM intake.finish_run(run);
    END $$;
    SELECT intake.define_job('t', 't')";

fn release(version: &str) -> PathBuf {
    Path::new(&std::env::var("INTAKE_RELEASES").expect("run the benchmarks with scripts/bench")).join(version)
}

fn clusters(version: &str) -> [Cluster; 2] {
    [Cluster::start(), Cluster::create(&release(version).join("bin").canonicalize().unwrap(), &[]).started()]
}

fn fixed_cost() -> bool {
    let clusters = clusters("0.2.0");
    let mut databases =
        clusters.each_ref().map(|cluster| cluster.database(&(notices::create_table("t") + TIMED_PAGES)));
    let pages = [("an empty page", "[]".into()), ("one unchanged record", format!("[{}]", notices::notice(1, 0)))];
    let verdicts = pages.map(|(name, records)| {
        let [ours, old] = alternate(ROUNDS, |contender, _| {
            let seconds = databases[contender].run(&format!("CALL timed_pages('{records}', {PAGES}, NULL)"));
            Cost { time: Duration::from_secs_f64(seconds.parse().unwrap()) / PAGES, wal_bytes: 0 }
        });
        let (ours, old, share) = (ours.time, old.time, ours.time.div_duration_f64(old.time));
        require(
            &format!("{name}: {ours:.0?} against 0.2.0's {old:.0?}, {share:.2}x (at most a third)"),
            share <= 1.0 / 3.0,
        )
    });
    verdicts == [true; 2]
}

fn replay() -> bool {
    let (clusters, site) = (clusters("0.1.0"), notices::site());
    let mut databases = clusters.each_ref().map(|cluster| cluster.database(&notices::create_table("t")));
    let [ours, old] = databases.each_ref().map(|db| Driver::new(db, &notices::job("t", &site, 100)));
    let drivers = [ours, old.with_program(release("0.1.0").join("target/release/pg-intake"))];
    drivers.iter().for_each(|driver| _ = driver.start(&["run"]).wait().exits(0));
    let [ours, old] = alternate(ROUNDS, |contender, _| {
        cost(&mut databases[contender], |_| {
            _ = drivers[contender].start(&["run"]).wait().exits(0).says("100000 unchanged")
        })
    });
    let (ours, old, share) = (ours.time, old.time, ours.time.div_duration_f64(old.time));
    require(
        &format!("a replay of 100,000 records: {ours:.0?} against 0.1.0's {old:.0?}, {share:.2}x (at most 1)"),
        share <= 1.0,
    )
}

pub fn run() -> bool {
    println!("medians of {ROUNDS} alternated rounds");
    fixed_cost() & replay()
}
