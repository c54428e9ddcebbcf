//! An operator calls all that it may, with odd arguments, while its target is altered under it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use fastrand::Rng;
use intake_tests::mutate::{mutate, rounds};

use super::*;
use crate::production::stored;

const TARGET: &str = "CREATE TABLE mine (id int PRIMARY KEY, v text, status text, due date, gone boolean)";

const ALTERATIONS: [&str; 22] = [
    "ALTER TABLE mine ALTER id TYPE numeric USING id::text::numeric",
    "ALTER TABLE mine ALTER id TYPE bigint USING id::text::numeric",
    "ALTER TABLE mine ALTER id TYPE text",
    "ALTER TABLE mine ALTER v TYPE jsonb USING to_jsonb(v)",
    "ALTER TABLE mine ALTER v TYPE int[] USING NULL",
    "ALTER TABLE mine ALTER v TYPE text",
    "ALTER TABLE mine ALTER status TYPE int USING NULL",
    "ALTER TABLE mine ALTER status TYPE varchar(9)",
    "ALTER TABLE mine ALTER due TYPE text",
    "ALTER TABLE mine ALTER due TYPE timestamptz USING now()",
    "ALTER TABLE mine RENAME id TO swap; ALTER TABLE mine RENAME v TO id; ALTER TABLE mine RENAME swap TO v",
    "ALTER TABLE mine DROP v, ADD v uuid",
    "ALTER TABLE mine DROP CONSTRAINT mine_pkey, ADD PRIMARY KEY (id)",
    "TRUNCATE mine; ALTER TABLE mine DROP CONSTRAINT mine_pkey, ADD PRIMARY KEY (status, id)",
    "CREATE UNIQUE INDEX other ON mine (id) NULLS NOT DISTINCT",
    "DROP INDEX other",
    "REINDEX TABLE mine",
    "DROP TABLE mine CASCADE; CREATE TABLE mine (id int PRIMARY KEY, v text, status text, due date, gone boolean)",
    "DROP TABLE mine CASCADE; CREATE TABLE mine (gone boolean, due date, status text, v text, id numeric PRIMARY KEY) PARTITION BY RANGE (id);
     CREATE TABLE low PARTITION OF mine FOR VALUES FROM (MINVALUE) TO (3); CREATE TABLE rest PARTITION OF mine DEFAULT",
    "ALTER TABLE mine DETACH PARTITION low",
    "ALTER TABLE mine ATTACH PARTITION low FOR VALUES FROM (MINVALUE) TO (3)",
    "ALTER TABLE mine ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY most ON mine USING (id::text <> '2')",
];

/// Each gives the operator back something to work on.
const DEFINITIONS: [&str; 5] = [
    r#"define_job('mine', 'mine', NULL, NULL, '{"replace": {"soft_delete": "gone"}, "emit_changes": "mine", "permit": "mine", "pause_max": 0}')"#,
    r#"define_job('mine', 'mine', NULL, NULL, '{"replace": [], "on_bad_record": "reject", "permit": "mine", "pause_max": 0, "followup": true}')"#,
    r#"track_cases('mine', '{id}', 'status', 'due', '{"active": "on", "vanished": "off", "withdrawn": "out"}', '{"confirm_after": 0}')"#,
    r#"define_source('mine'), intake.define_sink('mine', '{mine}'), intake.start_check('mine')"#,
    "reopen('mine')",
];

const RECORDS: &str = r#"[{"id": 1, "v": "a", "status": "on", "due": "2099-01-01"}, {"id": "2", "v": [1]}, {"id": 4, "status": "off", "due": null}]"#;

/// The names, ids and tokens in use, the other owner's among them.
struct Known {
    run: String,
    token: String,
    others_token: String,
}

/// A value that the argument could well have.
fn plausible<'a>(name: &str, kind: &str, known: &'a Known, random: &mut Rng) -> &'a str {
    let choices: &[&str] = match (name, kind) {
        ("token", _) => &[&known.token, &known.token, &known.token, &known.others_token],
        ("run", _) => &[&known.run, &known.run, "1", "2"],
        ("records", _) => &[RECORDS, RECORDS, "[]", "null"],
        (_, "regclass") => &["mine", "mine", "mine", "documents", "pg_authid", "intake._job", "mine_pkey", "1"],
        (_, "regrole") | ("old_role", _) => &["postgres", "-"],
        ("job" | "source" | "sink" | "site" | "permit" | "topic", _) => {
            &["mine", "mine", "mine", "j", "s", "site", "school"]
        }
        ("partition", _) => &["default", "a"],
        ("evidence" | "answer" | "result" | "outcome" | "refusal", _) => {
            &["absent", "present", "ok", "failed", "blocked"]
        }
        ("status_column" | "due_column", _) => &["status", "due"],
        ("case_key", _) => &["{1}", "{4}", "{id}"],
        (_, "text[]") => &["{id}", "{id,v}"],
        (_, "jsonb") => &["{}", r#"{"v": "$record"}"#, r#"{"batch_max": 1}"#, r#"["a", "b"]"#],
        (_, "boolean") => &["true", "false"],
        (_, "interval") => &["1 ms", "1 day"],
        (_, "date" | "timestamp with time zone") => &["2026-01-01"],
        (_, "bigint[]") => &["{1,2}"],
        (_, "integer" | "bigint") => &["0", "1", "2"],
        _ => &["mine", "withdrawn"],
    };
    choices[random.usize(..choices.len())]
}

fn odd(kind: &str, random: &mut Rng) -> &'static str {
    let choices: &[&str] = match kind {
        "integer" => &["-1", "2147483647", "-2147483648"],
        "bigint" => &["-1", "9223372036854775807", "-9223372036854775808"],
        "interval" => &["-1 year", "178000000 years", "1 month -30 days"],
        "date" | "timestamp with time zone" => &["infinity", "-infinity", "4713-01-01 BC"],
        "text[]" | "bigint[]" => &["{}", "{NULL}", "{{1,2},{3,4}}", "[5:6]={1,1}"],
        "jsonb" | "json" => &["null", "1e999", "[[]]", r#""text""#, r#"{"": {"value": {}}}"#, r#"{"id": false}"#],
        _ => &["", "1); DROP TABLE documents; --", "t.id", "'\"\\", "0:00000000-0000-0000-0000-000000000000"],
    };
    choices[random.usize(..choices.len())]
}

/// `signature` is the routine's call and then each argument's name and type.
fn call(signature: &[&str], known: &Known, random: &mut Rng) -> String {
    let argument = |part: &[&str]| {
        let kind = if part[1] == "anyelement" { "mine" } else { part[1] };
        let plausible = plausible(part[0], kind, known, random);
        let is_optional =
            ["key", "columns", "settings", "variables", "also", "total", "part_size", "windows"].contains(&part[0]);
        let value = match random.u8(..24) {
            0 => None,
            1 | 2 => Some(odd(kind, random).to_owned()),
            3 => Some(mutate(random, &[plausible])),
            4..20 if is_optional || signature[0].ends_with("apply_page") && part[0] == "case_key" => None,
            _ => Some(plausible.to_owned()),
        };
        format!("{}::{kind}", value.map_or("NULL".into(), |value| literal(&value)))
    };
    format!("{}({})", signature[0], Vec::from_iter(signature[1..].chunks(2).map(argument)).join(", "))
}

/// Any operator may ask a source, so its budget and blocks are nobody's own. Nor are the requests for a refresh.
fn others_state(db: &mut Database) -> String {
    let theirs = "(SELECT id FROM intake._job WHERE owner = 'postgres')";
    let mut queries = db.run(&format!(
        "SELECT format('SELECT r FROM %s r WHERE %s ORDER BY r::text;', attrelid::regclass, CASE attname
            WHEN 'owner' THEN 'owner = ''postgres''' WHEN 'job_id' THEN {jobs}
            WHEN 'run_id' THEN 'run_id IN (SELECT id FROM intake._run WHERE ' || {jobs} || ')'
            WHEN 'partition_id' THEN 'partition_id IN (SELECT id FROM intake._partition WHERE ' || {jobs} || ')'
            ELSE attname || ' = 1' END)
         FROM pg_attribute JOIN pg_class c ON c.oid = attrelid WHERE relnamespace = 'intake'::regnamespace AND relkind = 'r' AND relname NOT IN ('_source', '_refresh_request')
           AND attname IN ('owner', 'job_id', 'run_id', 'partition_id', 'sink_id', 'site_id', 'check_id') ORDER BY 1",
        jobs = literal(&format!("job_id IN {theirs}"))
    ));
    queries += "SELECT name, owner, settings FROM intake._source WHERE name = 'site';";
    queries += r#"SELECT * FROM intake._owed_event o WHERE sink_id = 1 AND id <= (TABLE newest_event) ORDER BY id; TABLE "내 자료".lots; TABLE documents"#;
    db.run(&queries)
}

#[test]
fn no_call_of_an_operator_ends_a_backend_or_changes_another_owners_state() {
    let cluster = Cluster::start();
    let mut db = cluster.database("");
    stored::fill(&mut db);
    stored::fill_newer(&mut db);
    let run = start(&mut db);
    let mut known = Known { others_token: claim(&mut db, run), run: "0".into(), token: String::new() };
    let (role, mut operator) = with_level(&mut db, "operator", "operator");
    db.run(&format!(
        "GRANT CREATE ON SCHEMA public TO {role}; CREATE TABLE newest_event AS SELECT max(id) FROM intake._event"
    ));
    let signatures = db.run(&format!(
        "SELECT CASE prokind WHEN 'p' THEN 'CALL' ELSE 'SELECT * FROM' END || ' intake.' || proname || coalesce((
            SELECT string_agg('|' || coalesce(proargnames[n], '') || '|' || t::regtype, '' ORDER BY n) FROM unnest(proargtypes) WITH ORDINALITY a(t, n)), '')
         FROM pg_proc WHERE pronamespace = 'intake'::regnamespace AND has_function_privilege('{role}', oid, 'EXECUTE') ORDER BY 1"
    ));
    let signatures: Vec<Vec<_>> = signatures.lines().map(|line| line.split('|').collect()).collect();
    operator.run(&format!("{TARGET}; SET statement_timeout = '2s'"));
    let (before, is_done) = (others_state(&mut db), Arc::new(AtomicBool::new(false)));
    let altering = std::thread::spawn({
        let (mut session, is_done, mut random) =
            (Session::connect(&db.url_as(&role)), is_done.clone(), Rng::with_seed(40));
        move || {
            let mut altered = 0;
            while !is_done.load(SeqCst) {
                altered += usize::from(session.attempt(ALTERATIONS[random.usize(..ALTERATIONS.len())]).is_ok());
                std::thread::sleep(std::time::Duration::from_millis(random.u64(..60)));
            }
            altered
        }
    });

    let (mut random, mut answered) = (Rng::with_seed(41), std::collections::BTreeSet::new());
    for round in 0..rounds(24) {
        let level = ["read committed", "repeatable read", "serializable"][round % 3];
        operator.run(&format!("SET default_transaction_isolation = '{level}'"));
        // Those that touch the target come more often.
        let writers =
            signatures.iter().filter(|signature| signature.contains(&"records") || signature.contains(&"case_key"));
        for signature in signatures.iter().chain(writers.clone()).chain(writers) {
            if random.u8(..3) == 0 {
                let _ = operator.attempt(&format!("SELECT intake.{}", DEFINITIONS[random.usize(..DEFINITIONS.len())]));
                let claimed = operator.attempt(
                    "SELECT count(intake.finish_run(id)) FROM intake.runs WHERE job = 'mine' AND outcome = 'running';
                     SELECT r, c.token FROM intake.start_run('mine') r, intake.claim_partition(r) c",
                );
                if let Some((run, token)) = claimed.ok().as_ref().and_then(|rows| rows.lines().last()?.split_once('|'))
                {
                    (known.run, known.token) = (run.into(), token.into());
                }
            }
            let sql = call(signature, &known, &mut random);
            // The snapshot is older than the next alteration.
            if sql.starts_with("SELECT") && random.u8(..8) == 0 {
                operator.run("BEGIN; SELECT pg_sleep(0.02)");
            }
            match operator.attempt(&sql) {
                Ok(_) => drop(answered.insert(signature[0])),
                Err(error) => {
                    // PostgreSQL says this of a table that is dropped under any statement.
                    let is_ours = !["cache lookup failed", "could not open relation"]
                        .iter()
                        .any(|words| error.message().contains(words));
                    assert!(!(error.code().code().starts_with("XX") && is_ours), "{sql}\n{error:?}");
                }
            }
            let _ = operator.attempt("COMMIT");
            operator.run("RESET idle_session_timeout; RESET idle_in_transaction_session_timeout");
        }
    }
    is_done.store(true, SeqCst);
    assert!(altering.join().unwrap() > 20);
    assert!(
        answered.len() > 55 && answered.contains("SELECT * FROM intake.apply_page"),
        "{}: {answered:?}",
        answered.len()
    );
    assert_eq!(others_state(&mut db), before);
    assert!(before.lines().count() > 30 && !cluster.log().contains("terminated by signal"));
}
