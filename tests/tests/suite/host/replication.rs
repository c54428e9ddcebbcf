//! Publications, subscribers and archivers.

use std::process::Stdio;

use intake_tests::sites::receiver::Receiver;

use super::*;
use crate::production::stored;

#[test]
fn every_kind_of_work_runs_under_a_publication_of_all_tables_and_goes_on_at_the_subscriber() {
    let (publisher, subscriber) = (Cluster::create(std::path::Path::new(""), &[]), Cluster::start());
    publisher.configure("wal_level = logical");
    let publisher = publisher.started();
    let mut db =
        publisher.database("DROP PUBLICATION IF EXISTS everything; CREATE PUBLICATION everything FOR ALL TABLES");
    let keyless = "SELECT relname FROM pg_class c WHERE relnamespace = 'intake'::regnamespace AND relkind = 'r'
        AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)";
    assert_eq!(db.run(keyless), "");
    stored::fill(&mut db);
    stored::fill_newer(&mut db);
    stored::withhold(&mut db);

    let mut copy = subscriber.database("DROP EXTENSION pg_intake; DROP SCHEMA intake");
    let schema = succeed(publisher.command("pg_dump").args([
        "--schema-only",
        "--no-publications",
        "-N",
        "odd",
        "-d",
        &db.url(),
    ]));
    subscriber.write("schema.sql", schema.as_bytes());
    succeed(subscriber.command("psql").args(["-Xq", "-f", "schema.sql", "-d", &copy.url()]));
    copy.run(&format!("CREATE SUBSCRIPTION moved CONNECTION '{}' PUBLICATION everything", db.url()));
    copy.until("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel", "t");
    let layout = stored::layout(&mut db);
    db.run("SELECT intake.record_ping(intake.start_check('school'), 'direct', 'ok'), intake.define_job('late', 'documents')");
    eventually("the subscriber has it all", || {
        stored::contents(&mut copy, &layout) == stored::contents(&mut db, &layout)
    });

    let sequences =
        succeed(publisher.command("pg_dump").args(["-d", &db.url(), "--data-only", "-t", "intake.*_id_seq"]));
    subscriber.write("sequences.sql", sequences.as_bytes());
    succeed(subscriber.command("psql").args([
        "-Xq",
        "-v",
        "ON_ERROR_STOP=1",
        "-f",
        "sequences.sql",
        "-d",
        &copy.url(),
    ]));
    copy.run("DROP SUBSCRIPTION moved");
    let next_run = "SELECT intake.start_run('late')";
    assert_eq!(copy.run(next_run), db.run(next_run));
    let newest = db.number("SELECT max(id) FROM intake._event");
    let id = copy.number("SELECT intake.emit('lots', 'moved', '1')");
    let sink = Receiver::accepting();
    let _relay = Driver::new(&copy, &sink.relay("s", "")).start(&["relay"]);
    eventually("the new event is delivered", || sink.ids().contains(&id));
    assert!(id > newest);
    stored::resume_newer(&mut db);
    stored::resume(&mut db);
    assert_eq!(db.run("SELECT sum(deleted) > 0 FROM intake.prune('-1 day')"), "t");
}

#[test]
fn validate_says_that_a_published_table_needs_a_replica_identity() {
    let (site, mut db) = (
        items::site(1),
        Database::new("CREATE TABLE t (id int NOT NULL UNIQUE, v text); ALTER TABLE t REPLICA IDENTITY DEFAULT"),
    );
    let driver = Driver::new(&db, &items::job("t", &site, "key = ['id']"));
    db.run("CREATE PUBLICATION one FOR TABLE t");
    driver.run(&["validate"]).exits(1).says("has no replica identity");
    db.run("ALTER TABLE t REPLICA IDENTITY USING INDEX t_id_key");
    driver.run(&["validate"]).exits(0);
}

#[test]
fn an_archiver_or_a_backup_is_no_lagging_replica() {
    let (cluster, site) = (Cluster::start(), items::site(50));
    let mut db = cluster.database(items::TABLE);
    succeed(cluster.command("mkdir").arg("archive"));
    let attach = |program: &str, arguments: &[&str]| {
        cluster.command(program).args(["-d", &db.url()]).args(arguments).stderr(Stdio::null()).spawn().unwrap()
    };
    let programs = [
        attach("pg_receivewal", &["-D", "archive", "--no-loop", "--synchronous"]),
        attach("pg_basebackup", &["-D", "backup", "-c", "fast", "--max-rate", "32k", "-s", "1"]),
    ];
    eventually("their lag grows", || {
        db.run("INSERT INTO t VALUES (0); DELETE FROM t");
        db.run("SELECT count(*) FROM pg_stat_replication WHERE replay_lag > '100ms'") == "2"
    });
    Driver::new(&db, &items::job("t", &site, "settings.replica_lag = '1ms'")).run(&["run"]).exits(0);
    assert_eq!(
        db.run("SELECT count(*), count(*) FILTER (WHERE pause_reason LIKE '%replica%') FROM intake.pages"),
        "5|0"
    );
    programs.into_iter().for_each(|mut program| drop(program.kill().and(program.wait())));
}
