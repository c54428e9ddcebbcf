//! An id that was delivered never names another event, and none is passed over.

use intake_tests::cluster::{Cluster, succeed};

use super::*;

const EMIT: &str = "SELECT intake.emit('t', NULL, '1')";

/// Emits and delivers one event, and gives its id.
fn send_one(session: &mut Session) -> i64 {
    let id = session.number(EMIT);
    assert!(id < 1 << 53);
    assert_eq!(deliver(session, "s"), id.to_string());
    id
}

#[test]
fn ids_go_on_upwards_after_a_failover_a_crash_a_restart_and_a_restore() {
    for emits_first in [false, true] {
        let primary = Cluster::start();
        let mut db = primary.database("SELECT intake.define_sink('s')");
        if emits_first {
            send_one(&mut db);
        }
        let (standby, dump) = (primary.standby(), succeed(primary.command("pg_dump").args(["-d", &db.url()])));
        standby.control(&["stop"]);
        let mut ids: Vec<_> = (0..50).map(|_| send_one(&mut db)).collect();

        primary.write("dump.sql", dump.as_bytes());
        db.run("CREATE DATABASE restored");
        let mut restored = Database::existing(primary.port, "restored");
        succeed(primary.command("psql").args([
            "-Xq",
            "-v",
            "ON_ERROR_STOP=1",
            "-f",
            "dump.sql",
            "-d",
            &restored.url(),
        ]));
        ids.push(send_one(&mut restored));
        primary.control(&["stop"]);

        standby.control(&["start"]);
        let mut promoted = Database::existing(standby.port, &db.name);
        standby.control(&["promote"]);
        ids.push(send_one(&mut promoted));
        for mode in ["immediate", "fast"] {
            promoted.run("SET synchronous_commit = off");
            ids.extend((0..50).map(|_| send_one(&mut promoted)));
            standby.control(&["restart", "-m", mode]);
            promoted.reconnect();
            // The crash may have kept a claim and lost its settlement.
            promoted.advance_clock("1 hour");
            deliver(&mut promoted, "s");
            ids.push(send_one(&mut promoted));
        }
        assert!(ids.is_sorted_by(|earlier, later| earlier < later), "{ids:?}");
    }
}

#[test]
fn an_event_is_delivered_when_the_sequence_has_been_set_back_or_the_cursor_is_from_elsewhere() {
    let mut db = Database::new("SELECT intake.define_sink('s')");
    let mut ids = vec![send_one(&mut db)];
    for setback in ["TRUNCATE intake._event RESTART IDENTITY", "ALTER SEQUENCE intake._event_ids RESTART"] {
        db.run(setback);
        ids.push(send_one(&mut db));
    }
    // A server whose clock is a day ahead has written the cursor.
    db.run("UPDATE intake._cursor SET horizon = horizon + 86400e6, pending = pending - int8multirange(int8range(0, horizon + 86400000000))");
    ids.extend([send_one(&mut db), send_one(&mut db)]);
    assert!(ids.is_sorted_by(|earlier, later| earlier < later) && ids[3] - ids[2] > 86_400_000_000, "{ids:?}");
}

#[test]
fn after_a_switch_by_logical_replication_and_back_every_sink_gets_every_event_in_order() {
    let clusters = [(); 2].map(|()| {
        let cluster = Cluster::create(std::path::Path::new(""), &[]);
        cluster.configure("wal_level = logical");
        cluster.started()
    });
    let publish = "DROP PUBLICATION IF EXISTS everything; CREATE PUBLICATION everything FOR ALL TABLES";
    let [mut writer, mut follower] = clusters.each_ref().map(|cluster| cluster.database(publish));
    let (mut owed, mut newest) = (Vec::new(), 0);
    for round in 0..5 {
        follower.run(&format!(
            "CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION everything WITH (copy_data = false)",
            writer.url()
        ));
        writer.run("SELECT intake.define_sink('a'), intake.define_sink('b')");
        let id = writer.number("SELECT intake.emit('t', 'k', '1')");
        assert!(id > newest, "round {round}");
        newest = id;
        owed.push(id.to_string());
        if round % 3 != 1 {
            assert_eq!([deliver(&mut writer, "a"), deliver(&mut writer, "b")], [owed.join(","), owed.join(",")]);
            owed.clear();
        }
        writer.run(&format!("SELECT intake.define_source('round{round}')"));
        follower.until(&format!("SELECT count(*) FROM intake._source WHERE name = 'round{round}'"), "1");
        follower.run("DROP SUBSCRIPTION s");
        std::mem::swap(&mut writer, &mut follower);
    }
}

#[test]
fn sessions_that_emit_their_first_events_at_once_keep_their_order_and_wait_for_no_transaction() {
    let mut db = Database::new("SELECT intake.define_sink('s')");
    let mut open = db.connect();
    let first = open.number(&format!("BEGIN; {EMIT}"));
    db.run("SELECT setval('intake._event_ids', 1)");
    let emitters = Vec::from_iter(
        (0..8)
            .map(|_| db.connect())
            .collect::<Vec<_>>()
            .into_iter()
            .map(|mut session| std::thread::spawn(move || Vec::from_iter((0..20).map(|_| session.number(EMIT))))),
    );
    for emitter in emitters {
        let ids = emitter.join().unwrap();
        assert!(ids.is_sorted() && ids[0] > first);
    }
    open.run("COMMIT");
    assert_eq!(deliver(&mut db, "s").split(',').count(), 161);
}

#[test]
fn returning_gives_a_rows_own_id_where_lastval_would_give_the_events() {
    let mut db = Database::new("CREATE TABLE orders (id serial PRIMARY KEY)");
    let row = db.run("INSERT INTO orders DEFAULT VALUES RETURNING id, intake.emit('t', id::text, '1')");
    assert_eq!(row, format!("1|{}", db.run("SELECT lastval()")));
}

#[test]
fn rollbacks_beside_an_open_emitter_leave_no_gaps_to_carry_and_its_events_are_not_lost() {
    let (mut db, mut late) = (Database::new("SELECT intake.define_sink('s')"), Vec::new());
    let mut open = db.connect();
    open.run("BEGIN");
    let mut delivered = 0;
    for _ in 0..10 {
        late.push(open.run(EMIT));
        db.run(
            "DO $$ BEGIN FOR n IN 1 .. 2000 LOOP
                BEGIN PERFORM intake.emit('t', NULL, '0'); RAISE 'undone'; EXCEPTION WHEN raise_exception THEN END;
                PERFORM intake.emit('t', NULL, '1');
            END LOOP; END $$",
        );
        delivered += std::iter::repeat_with(|| deliver(&mut db, "s"))
            .take_while(|ids| !ids.is_empty())
            .map(|ids| ids.split(',').count())
            .sum::<usize>();
        assert!(db.number("SELECT count(*) FROM intake._sink_state, unnest(pending)") <= 16);
    }
    open.run("COMMIT");
    assert_eq!((delivered, deliver(&mut db, "s")), (20_000, late.join(",")));
}

#[test]
fn an_id_that_is_taken_and_not_yet_written_is_not_dropped_as_a_gap() {
    let mut db = Database::new(
        "SELECT intake.define_sink('s'), intake.emit('t', NULL, '1'), pg_advisory_lock(1);
         CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END $$;
         CREATE TRIGGER hold BEFORE INSERT ON intake._event FOR EACH ROW WHEN (NEW.key = 'slow') EXECUTE FUNCTION hold()",
    );
    let mut slow = db.connect();
    let emitter = std::thread::spawn(move || slow.run("SELECT intake.emit('t', 'slow', '1')"));
    db.until(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'",
        "1",
    );
    for _ in 0..40 {
        db.run(&format!("BEGIN; {EMIT}; ROLLBACK; {EMIT}"));
        deliver(&mut db, "s");
    }
    db.run("SELECT pg_advisory_unlock(1)");
    assert_eq!(emitter.join().unwrap(), deliver(&mut db, "s"));
}

#[test]
#[cfg_attr(not(has_debian_extensions), ignore = "needs pg_repack")]
fn no_event_is_lost_while_pg_repack_copies_the_table() {
    let mut db = Database::new(
        "CREATE EXTENSION pg_repack; SELECT count(intake.emit('t', NULL, to_jsonb(md5(n::text)))) FROM generate_series(1, 50000) n",
    );
    let (_, mut emitter) = crate::jobs::access::with_level(&mut db, "emitter", "emitter");
    let mut repack = std::process::Command::new("pg_repack");
    repack.args(["-h", &db.host, "-U", "postgres", "-d", &db.name, "-t", "intake._event", "--no-kill-backend"]);
    let repacking = std::thread::spawn(move || succeed(&mut repack));
    let (mut emitted, mut while_copying) = (50_000, 0);
    while !repacking.is_finished() {
        let has_trigger = "SELECT count(*) FROM pg_trigger WHERE tgrelid = 'intake._event'::regclass";
        while_copying += emitter.number(has_trigger);
        emitter.run(EMIT);
        emitted += 1;
    }
    repacking.join().unwrap();
    assert!(while_copying > 0);
    assert_eq!(db.number("SELECT count(*) FROM intake._event"), emitted);
}
