use super::*;

#[test]
fn a_run_is_not_completed_while_work_is_open_or_due() {
    let mut db = defined("{}");
    let run = start(&mut db);
    db.refuses(&format!("SELECT intake.finish_run({run}, 'completed')"), "55000", "was not taken");
    claim(&mut db, run);
    db.refuses(&format!("SELECT intake.finish_run({run}, 'completed')"), "55000", "still open");
    db.refuses(&format!("SELECT intake.finish_run({run}, 'abandoned')"), "22023", "cannot be finished");
    assert_eq!(
        db.run(&format!("SELECT outcome, reason FROM intake.finish_run({run}, 'deferred', 'why')")),
        "stopped|why"
    );
    db.refuses(&format!("SELECT intake.finish_run({run})"), "55000", "is over");
    assert_eq!(db.run("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"), "0");
}

#[test]
fn a_definition_is_checked_at_once_and_can_be_repeated() {
    let mut db = defined("{}");
    db.refuses(r#"SELECT intake.define_job('k', 't', settings => '{"refresh_evry": "1h"}')"#, "22023", "refresh_every");
    db.refuses("SELECT intake.define_job('k', 't', '{v}')", "42P10", "CREATE UNIQUE INDEX");
    db.refuses(r#"SELECT intake.define_job('k', 't', settings => '{"replace": ["vv"]}')"#, "42703", "replace");
    db.refuses("SELECT intake.define_job('', 't')", "22023", "name");
    db.refuses("SELECT intake.start_run('k')", "42704", "does not exist");
    run_through(&mut db);
    db.run(r#"SELECT intake.define_job('j', 't', settings => '{"refresh_every": "1h"}')"#);
    assert_eq!(run_through(&mut db), "");
    db.run(r#"CREATE TABLE u (LIKE t INCLUDING ALL); SELECT intake.define_job('j', 'u', settings => '{"refresh_every": "1h"}')"#);
    assert_eq!(run_through(&mut db), "default");
    db.run("DROP TABLE u");
    db.refuses("SELECT intake.start_run('j')", "42P01", "public.u");
    db.run("SELECT intake.drop_job('j')");
    assert_eq!(db.run("SELECT count(*) FROM intake.runs"), "0");
}

#[test]
fn the_backlog_counts_what_is_left_and_the_deferrals_in_a_row() {
    let mut db = defined("{}");
    let backlog = "SELECT partitions, unfinished, deferred_in_a_row, last_completed_at IS NOT NULL FROM intake.backlog";
    db.run(r#"SELECT intake.define_partitions('j', '["a", "b"]')"#);
    for _ in 0..2 {
        db.run("SELECT intake.finish_run(intake.start_run('j'), 'deferred', 'busy')");
    }
    assert_eq!(db.run(backlog), "2|2|2|f");
    run_through(&mut db);
    assert_eq!(db.run(backlog), "2|0|0|t");
}

#[test]
fn history_is_bounded() {
    let mut db = defined(r#"{"pause_max": 0, "on_bad_record": "reject"}"#);
    db.run(
        r#"DO $$ DECLARE run bigint := intake.start_run('j'); token text := (intake.claim_partition(run)).token;
        BEGIN
            FOR i IN 1..1005 LOOP
                token := (intake.apply_page(token, format('[{"id": null, "v": %s}]', i))).token;
                PERFORM intake.record_probe(run, 'home', '1ms');
                COMMIT;
            END LOOP;
            PERFORM intake.record_failure(token, 'http'), intake.finish_run(run);
        END $$"#,
    );
    let details = "SELECT (SELECT count(*) FROM intake.pages), (SELECT count(*) FROM intake.probes), count(*) FROM intake.rejects";
    assert_eq!(db.run(details), "1000|1000|1005");
    db.run("SELECT intake.finish_run(intake.start_run('j'), 'deferred') FROM generate_series(1, 100)");
    assert_eq!(db.run(details), "0|0|1005");
    run_through(&mut db);
    assert_eq!(db.run("SELECT sum(deleted) FROM intake.prune()"), "0");
    db.advance_clock("91 days");
    assert_eq!(db.run("SELECT history, deleted FROM intake.prune() WHERE deleted > 0"), "runs|100\nfailures|1");
    assert_eq!(db.run(details), "0|0|1005");
    assert_eq!(db.run("SELECT intake.discard_rejects('j'); SELECT sum(deleted) FROM intake.prune()"), "1005\n1");
    assert_eq!(db.run(details), "0|0|0");
}

/// As pg_repack needs of the table that it copies.
#[test]
fn a_pages_own_rows_obey_their_tables_triggers_indexes_and_constraints() {
    let mut db = defined("{}");
    db.run(
        "CREATE TABLE seen (name text);
        CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO public.seen VALUES (TG_TABLE_NAME); RETURN NULL; END $$;
        CREATE INDEX ON intake._run ((inserted + 1)) WHERE pages > 0",
    );
    let run = start(&mut db);
    let token = claim(&mut db, run);
    for table in ["_job", "_run", "_partition", "_page"] {
        db.run(&format!(
            "CREATE TRIGGER see AFTER INSERT OR UPDATE ON intake.{table} FOR EACH ROW EXECUTE FUNCTION see()"
        ));
    }
    let token = apply(&mut db, &token, r#"[{"id": 1}]"#, "");
    assert_eq!(db.run("SELECT string_agg(name, ' ' ORDER BY name) FROM seen"), "_job _page _partition _run");
    let by_the_index = "SET enable_seqscan = off; SELECT id FROM intake._run WHERE inserted + 1 = 2 AND pages > 0";
    assert_eq!(db.number(by_the_index), run);
    db.run("ALTER TABLE intake._run ADD CONSTRAINT few CHECK (pages < 2)");
    db.refuses(&format!(r#"SELECT intake.apply_page('{token}', '[{{"id": 2}}]')"#), "23514", "few");
}

/// Autovacuum has a session describe our tables anew all day long, and at any moment of a page.
#[test]
fn a_table_of_ours_that_is_described_anew_costs_a_session_no_memory() {
    let mut db = defined(r#"{"pause_max": 0}"#);
    let run = start(&mut db);
    let mut token = claim(&mut db, run);
    let [before, after] = [(); 2].map(|()| {
        for _ in 0..100 {
            db.run("ALTER TABLE intake._partition SET (fillfactor = 40)");
            token = apply(&mut db, &token, "[]", "");
        }
        db.number("SELECT used_bytes FROM pg_backend_memory_contexts WHERE name = 'TopMemoryContext'")
    });
    assert!(after - before < 50_000, "{before} {after}");
}
