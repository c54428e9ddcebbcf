//! The process: its log, its signals, and what it outlives.

use intake_tests::cluster::Cluster;
use intake_tests::sites::receiver::Receiver;

use super::*;

#[test]
fn a_job_that_fails_hangs_or_is_misconfigured_holds_up_no_other_and_is_tried_again() {
    let (mut db, shop) = (Database::new(items::TABLE), Shop::new());
    let jobs = [
        shop.job("hangs", "t", "1", ""),
        shop.job("fails", "t", "2", ""),
        shop.job("no_table", "later", "3", ""),
        shop.job("bad_name", "a.b.c.d", "3", ""),
        shop.job("no_variable", "t", "${UNSET}", ""),
        shop.job("typo", "t", "4", "settings.flaten = true"),
        shop.job("sound", "t", "5", "settings.refresh_every = '200ms'"),
    ];
    shop.set(1, "hang");
    shop.set(2, "fail");
    let serve = Driver::new(&db, &format!("serve.jobs = 2\n{}", jobs.concat())).start(&["serve"]);
    eventually("the sound one has run thrice", || shop.asked(5) >= 3);
    shop.set(2, "b");
    db.run("CREATE TABLE later (LIKE t INCLUDING ALL)");
    db.until("SELECT count(*) FROM (TABLE t UNION TABLE later) b WHERE id IN (2, 3)", "2");
    let finished = end(serve).says("UNSET").says("flatten").says("fails: incomplete (run").says("hangs: stopped (run");
    for line in finished.output().lines() {
        assert!(line.split(' ').next().unwrap().parse::<jiff::Timestamp>().is_ok(), "{line}");
    }
    assert_eq!(finished.stdout.lines().count() as i64, db.number("SELECT count(*) FROM intake.runs"));
    shop.set(1, "a");
}

#[test]
fn the_file_is_read_again_on_sighup_unless_it_is_bad() {
    let (mut db, shop) = (Database::new(items::TABLE), Shop::new());
    let job = |id: &str| shop.job("t", "t", id, "");
    let driver = Driver::new(&db, &job("1"));
    let serve = driver.start(&["--json", "serve"]);
    await_runs(&mut db, 1);
    let taken = format!("serve.listen = '{}'", &shop.site.url[7..]);
    for (wrong, words) in [
        ("serve.evry = '1h'", "did you mean `every`"),
        ("serve.jobs = 0", "nonzero"),
        ("serve.listen = '9188'", "invalid socket address"),
        (&taken, "cannot listen"),
        ("database.url = 'host=127.0.0.1 port=1'", "refused"),
        ("relay.r.topics = 'a'", "webhook"),
        ("jobs.u = { table = 't', request.url = 'http://127.0.0.1:1', schedule = '61 * * * *' }", "schedule"),
    ] {
        driver.write("intake.toml", format!("{wrong}\n{}", job("2")));
        serve.signal("HUP");
        await_log(&serve, words);
    }
    shop.set(1, "b");
    db.run("SELECT intake.refresh('t')");
    db.until("TABLE t", "1|b");

    driver.write("intake.toml", job("2"));
    serve.signal("HUP");
    db.until("SELECT count(*) FROM t", "2");
    await_runs(&mut db, 2);
    let finished = end(serve);
    assert!(finished.json().iter().all(|line| line["time"].is_string() && line["outcome"] == "completed"));
    let messages = Vec::from_iter(finished.stderr.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(
        messages.iter().filter(|line| line["message"].as_str().unwrap().ends_with("stays in force as it was")).count(),
        7
    );

    driver.write("intake.toml", "");
    driver.run(&["serve"]).exits(2).says("has no job");
}

#[test]
fn it_outlives_the_database_with_its_relay_and_its_checks() {
    let (cluster, shop, sink) = (Cluster::start(), Shop::new(), Receiver::accepting());
    let mut db = cluster.database(items::TABLE);
    let checks = format!("[checks.c]\nsites.shop = '{}/9'\n", shop.site.url);
    let file = shop.job("t", "t", "1", "settings.emit_changes = 't'") + &checks + &sink.relay("s", "topics = 't'");
    let driver = Driver::new(&db, &file);
    cluster.control(&["stop"]);
    let serve = driver.start(&["serve"]);
    await_log(&serve, "connecting again");
    cluster.control(&["start"]);
    for round in 1..=3 {
        db.reconnect();
        eventually("the change has been delivered", || sink.ids().len() >= round);
        await_log(&serve, "sites: 0 problem, 0 unconfirmed, 1 reachable");
        db.until("SELECT backlog FROM intake.outbox_status", "0");
        shop.set(1, "hang");
        let asked = shop.asked(1);
        db.run("SELECT intake.refresh('t')");
        eventually("it is being read", || shop.asked(1) > asked);
        cluster.control(&["restart", "-m", ["fast", "immediate"][round % 2]]);
        shop.set(1, &round.to_string());
    }
    db.reconnect();
    db.until("TABLE t", "1|3");
    end(serve);
    assert_eq!(shop.asked(9), 1);
}

#[test]
fn while_idle_it_writes_nothing_and_holds_no_snapshot() {
    let (cluster, shop, sink) = (Cluster::start(), Shop::new(), Receiver::accepting());
    let mut db = cluster.database(items::TABLE);
    let serve = Driver::new(&db, &(shop.job("t", "t", "1", "") + &sink.relay("s", ""))).start(&["serve"]);
    await_log(&serve, "t: completed");
    await_log(&serve, "s: active");
    let next_id = "SELECT pg_snapshot_xmax(pg_current_snapshot())";
    eventually("no transaction has had an id for some seconds", || {
        let before = db.run(next_id);
        std::thread::sleep(std::time::Duration::from_secs(3));
        db.run(next_id) == before
    });
    db.until(&format!("SELECT count(xact_start), count(backend_xmin) {SESSIONS}"), "0|0");
    assert_eq!(shop.asked(1), 1);
}

#[test]
fn two_hosts_read_each_thing_once() {
    let (mut db, shop) = (Database::new(items::TABLE), Shop::new());
    let jobs = String::from_iter((0..10).map(|id| shop.job(&format!("j{id}"), "t", &id.to_string(), "")));
    let driver = Driver::new(&db, &jobs);
    let hosts = [(); 2].map(|()| driver.start(&["serve"]));
    await_runs(&mut db, 10);
    for id in 0..10 {
        shop.set(id, "b");
        db.run(&format!("SELECT intake.refresh('j{id}')"));
        db.until(&format!("SELECT v FROM t WHERE id = {id}"), "b");
    }
    hosts.into_iter().for_each(|host| drop(end(host)));
    assert_eq!((shop.site.requests().len(), db.number("SELECT count(*) FROM intake.runs")), (20, 20));
}

#[test]
fn a_partition_that_the_file_gains_is_read_at_once_beside_a_job_that_stays_wrong() {
    let (mut db, shop) = (Database::new(items::TABLE), Shop::new());
    let file = |list: &str| {
        shop.job("t", "t", "{partition}", &format!("partitions = [{list}]")) + &shop.job("u", "u", "9", "")
    };
    let driver = Driver::new(&db, &file("1"));
    let serve = driver.start(&["serve"]);
    await_runs(&mut db, 1);
    driver.write("intake.toml", file("1, 2"));
    serve.signal("HUP");
    await_runs(&mut db, 2);
    assert_eq!([shop.asked(1), shop.asked(2)], [1, 1]);
}
