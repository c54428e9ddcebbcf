//! A marker in every place that can hold a secret, and a failure of every kind. Each marker begins with zz.

use std::collections::BTreeSet;
use std::time::Duration;

use intake_tests::cluster::free_port;
use intake_tests::sites::receiver::{self, Receiver};

use super::*;

const SCHEMA: &str = r#"
    DO $$ BEGIN EXECUTE (
        SELECT string_agg(format('CREATE TABLE %s (id int PRIMARY KEY, v text, n int);', name), '')
        FROM unnest('{refused,listed,linked,cursor,bad,clash,garbled,lost,slow,denied,blocked,probed,followed,odd,
            short,gone,filed}'::text[]) name);
    END $$;
    CREATE TABLE kept (id text PRIMARY KEY, v text, n int, tenant text, at bigint);
    CREATE TABLE kept_lines (kept text, no int, v int, tenant text, PRIMARY KEY (kept, no));
    CREATE TABLE accounts AS SELECT 'zzkey' || n AS name, 'zzcolumn' AS token, 'zzversion' AS version
    FROM generate_series(1, 3) n;
    CREATE TABLE lots (no text, lot text, court text, status text, due date, PRIMARY KEY (no, lot));
    INSERT INTO lots SELECT 'zzcase' || n, 'zzlot' || l, 'zzgroup', 'open', '2099-01-01'
    FROM generate_series(1, 4) n, generate_series(1, 2) l;
    CREATE TABLE papers (no text, id int, PRIMARY KEY (no, id)); INSERT INTO papers VALUES ('zzcase3', 1)"#;

const JOBS: &str = r#"
    [jobs.refused]
    table = "refused"
    request.url = "http://zzuser@HOST/zzpath/refused?in_url=zzinurl"
    request.query = { appid = "zzquery", shop = "${SHOP}" }
    request.headers = { X-Licence = "zzheader" }
    request.body = { licence = "zzbody" }
    request.auth.bearer = "zzbearer"

    [jobs.listed]
    table = "listed"
    partitions = { from = "accounts", key = "name", version = "version" }
    request.url = "http://HOST/accounts/{partition}?token={partition.token}&shop={partition.token}"
    settings = { on_bad_record = "reject", expect_changes_every = "1h" }
    audit = {}

    [jobs.linked]
    table = "linked"
    request.url = "http://HOST/linked"
    paging.style = "link"

    [jobs.cursor]
    table = "cursor"
    request.url = "http://HOST/cursor"
    request.query.after = "{cursor}"
    reply.records = "/items"
    paging = { style = "cursor", next = "/next" }

    [jobs.kept]
    table = "kept"
    since = { column = "at" }
    request.url = "http://HOST/kept"
    request.query.since = "{since}"
    columns.tenant.value = "zzconstant"
    settings = { on_bad_record = "reject", skip_when = { at = "/v", is = "zzskipped" }, emit_changes = "kept" }
    children = [{ table = "kept_lines", records = "/lines", parent = { kept = "id" }, columns.tenant.value = "zzchild" }]

    [jobs.bad]
    table = "bad"
    request.url = "http://HOST/zzpage/bad"

    [jobs.clash]
    table = "clash"
    request.url = "http://HOST/clash"

    [jobs.garbled]
    table = "garbled"
    request.url = "http://HOST/garbled"

    [jobs.short]
    table = "short"
    request.url = "http://HOST/short"
    reply.records = "/items"

    [jobs.odd]
    table = "odd"
    request.url = "http://HOST/short"

    [jobs.lost]
    table = "lost"
    request = { url = "http://127.0.0.1:CLOSED/zzlost", retries = 0 }

    [jobs.slow]
    table = "slow"
    request = { url = "http://HOST/zzslow", timeout = "50ms", retries = 0 }

    [jobs.filed]
    table = "filed"
    request.file = "files/*.csv"
    reply.format = "csv"

    [jobs.denied]
    table = "denied"
    request.url = "http://HOST/denied"
    request.auth.login = { url = "http://HOST/zzlogin", body.password = "zzpassword", token = "/token" }

    [sources.shared]
    budget = { requests = 9, per = "path" }

    [jobs.blocked]
    source = "shared"
    table = "blocked"
    request.url = "http://HOST/zzbudget"
    reply.rules = [{ status = 400, then = "blocked", note = "zznote" }]

    [jobs.followed]
    table = "followed"
    request.url = "http://HOST/fine"
    after = "SELECT 'zzfollowup'::int"

    [jobs.gone]
    table = "gone"
    request.url = "http://HOST/fine"

    [jobs.lots]
    table = "lots"
    request.url = "http://HOST/none"
    settings.emit_changes = "lots"
    cases = { case_key = "no", status_column = "status", due_column = "due", labels = { active = "open", vanished = "gone" }, settings.confirm_after = 0 }

    [jobs.papers]
    table = "papers"
    each_case = { of = "lots", group = "court" }
    columns.no.value = "{case.no}"
    replace = { scope = ["no"] }
    request = { url = "http://HOST/papers/{case.no}", retries = 0 }

    [checks.sites]
    sites = { a = "http://HOST/zzsite", b = { url = "http://HOST/fine", contains = "zzcontains" }, c = "http://127.0.0.1:CLOSED/zzdown" }"#;

const GUARDED: &str = r#"
    guard = { failures = 1, probes = [{ url = "http://HOST/zzprobe", contains = "zzprice" }] }
    jobs.probed = { table = "probed", request.url = "http://HOST/fine" }"#;

const BY_HAND: &str = r#"
    SELECT intake.observe_case('lots', '{zzcase1}', 'absent'); SELECT intake.observe_case('lots', '{zzcase1}', 'absent');
    SELECT intake.restore_case('lots', '{zzcase1}', 'zzreason');
    SELECT intake.observe_case('lots', '{zzcase4}', 'absent'); SELECT intake.observe_case('lots', '{zzcase4}', 'absent');
    SELECT intake.apply_correction('lots', '{zzcase2}', 'withdrawn zzcorrection', current_date, '{"lot": "zzlot2"}');
    SELECT intake.record_audit('listed', 'zzkey1', '[{"id": 9}]', doubt => 'zzdoubt');
    SELECT intake.record_audit('kept', 'default', '[{"id": "zzmissing"}]');
    SELECT intake.report('gone', 'default', 'crawl', 'zzreported', 'https://shop.example/zzreport');
    SELECT intake.record_failed_start('gone', 'zzstart'), intake.emit('orders', 'zzeventkey', '"zzpayload"')"#;

/// Calls every function that the role may, with the name or the number of each thing that there is.
const CALL_EVERYTHING: &str = r#"
    CREATE FUNCTION pg_temp.answers() RETURNS SETOF text LANGUAGE plpgsql AS $$
    DECLARE call text; answers text[]; detail text; hint text;
    BEGIN
        FOR call IN
            WITH things(argument, value) AS (
                SELECT 'job', job FROM intake.jobs UNION SELECT 'source', source FROM intake.sources
                UNION SELECT 'sink', sink FROM intake.outbox_status UNION SELECT 'site', site FROM intake.site_status
                UNION SELECT 'run', id::text FROM intake.runs UNION SELECT 'permit', permit FROM intake.permits
                UNION SELECT a, target::text FROM intake.jobs, unnest('{target,relation}'::text[]) a
                UNION SELECT 'since', '-infinity'
            )
            SELECT format('SELECT array_agg(r::text) FROM %s(%s) r', p.oid::regproc, (
                SELECT string_agg(format('%L::%s', CASE WHEN place = 1 THEN t.value WHEN type = 'text'::regtype THEN '[]' END,
                    type::regtype), ', ' ORDER BY place)
                FROM unnest(p.proargtypes) WITH ORDINALITY a(type, place) WHERE place <= greatest(p.pronargs - p.pronargdefaults, 1)))
            FROM pg_proc p LEFT JOIN things t ON t.argument = p.proargnames[1]
            WHERE p.pronamespace = 'intake'::regnamespace AND p.prokind = 'f' AND has_function_privilege(p.oid, 'EXECUTE')
        LOOP
            BEGIN
                EXECUTE call INTO answers;
                RAISE SQLSTATE 'UNDO0';
            EXCEPTION WHEN SQLSTATE 'UNDO0' THEN RETURN NEXT call || ': ' || answers::text;
            WHEN OTHERS THEN
                GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
                RETURN NEXT concat_ws(' ', call, SQLERRM, detail, hint);
            END;
        END LOOP;
    END $$;
    SELECT pg_temp.answers()"#;

fn answer(request: &Request) -> Reply {
    let line = json!([{"no": 1, "v": "zzline"}]);
    match request.path() {
        "/accounts/zzkey1" => Reply::json(json!([{"id": 1}, {"id": 2, "n": "zzrejected"}])),
        "/linked" if request.query("page").is_none() => {
            Reply::json(items::records([1])).header("Link", "</linked?page=2&ticket=zzlink>; rel=\"next\"")
        }
        "/cursor" if request.query("after").is_none() => Reply::json(json!({"items": [{"id": 1}], "next": "zzcursor"})),
        "/kept" if request.query("since").is_none() => {
            Reply::json(json!([{"id": "zzrow", "at": 7_700_077, "lines": line}]))
        }
        "/kept" => Reply::json(json!([{"id": "zzrow", "at": 7_700_077, "lines": line, "zzfield": 1}])),
        "/zzpage/bad" => Reply::json(json!([{"id": 1, "n": "zzvalue"}])),
        "/clash" => Reply::json(json!([{"id": 6_600_066, "v": "a"}, {"id": 6_600_066, "v": "b"}])),
        "/garbled" => Reply::new(200, "zzgarbage"),
        "/short" => Reply::json(json!({"id": 1, "items": [{"id": 1}], "zzmore": {"next_cursor": "zzsign"}})),
        "/zzslow" => {
            std::thread::sleep(Duration::from_millis(500));
            Reply::json("[]")
        }
        "/fine" | "/zzprobe" | "/papers/zzcase1" => Reply::json(items::records([1])),
        "/none" => Reply::json("[]"),
        "/papers/zzcase3" => Reply::new(204, ""),
        _ => Reply::new(400, r#"{"error": "zzreply"}"#),
    }
}

/// The two numbers are a mark and a key.
fn markers(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let marker = |word| ["7700077", "6600066"].contains(&word).then_some(word);
    words
        .filter_map(|word| word.strip_prefix("zz").or(marker(word)))
        .map(|it| it.trim_end_matches(['1', '2', '3', '4']))
        .collect()
}

fn everything_for(db: &Database, role: &str) -> String {
    let (mut session, driver) = (Session::plain(&db.url_as(role)), Driver::new(db, "").env("PGUSER", role));
    let printed = [&["status"][..], &["--json", "status"], &["report"]].map(|it| driver.run(it).exits(0).output());
    [all_shown(&mut session), session.run("SELECT intake.metrics()"), printed.concat()].concat()
}

#[test]
fn no_marker_reaches_a_reader_or_another_operator() {
    let (mut db, site) = (Database::new("").ordinary(), Site::new(answer));
    let [(owner, mut own), (other, mut others), (reader, mut reads)] =
        [("owner", "operator"), ("other", "operator"), ("reader", "reader")]
            .map(|(name, level)| with_level(&mut db, name, level));
    db.run(&format!("GRANT CREATE ON SCHEMA public TO {owner}, {other}"));
    own.run(SCHEMA);
    let placed = |text: &str| text.replace("HOST", &site.url[7..]).replace("CLOSED", &free_port().to_string());
    let sink = Receiver::new(|_| Reply::new(400, "zzsink"));
    let config = placed(JOBS) + "\n" + &sink.relay("hook", "settings.max_attempts = 1");
    let driver = Driver::new(&db, &config).env("PGUSER", &owner).env("SHOP", "zzenvironment");
    driver.write("files/a.csv", "id,n\n1,zzcell\n");
    driver.write("guarded.toml", placed(GUARDED));
    driver.run(&["run"]).exits(1);
    driver.run(&["run", "kept"]).exits(0);
    driver.run(&["run", "--config", "guarded.toml"]).exits(75);
    driver.run(&["audit"]);
    driver.run(&["check"]).exits(0);
    own.run(BY_HAND);
    let relay = driver.start(&["relay"]);
    own.until("SELECT count(*) > 3 FROM intake.dead_letters", "t");
    relay.signal("TERM");
    relay.finish().exits(0);

    let kinds = "SELECT string_agg(DISTINCT kind, ' ') FROM intake.failures";
    assert_eq!(reads.run(kinds), "auth case crawl http key network partial reply timeout write");
    let private = "6600066 7700077 body budget case cell child column constant contains correction cursor doubt down \
        eventkey field followup garbage group key line link login lost lot missing more note page path payload \
        price probe reason rejected reply report reported row sink skipped slow start value version";
    let seen = everything_for(&db, &owner);
    let unseen = Vec::from_iter(private.split_whitespace().filter(|marker| !markers(&seen).contains(marker)));
    assert_eq!(unseen, [""; 0]);
    let stored = all_stored(&mut db);
    let never_stored = ["user", "inurl", "query", "header", "environment", "bearer", "password"];
    assert_eq!(Vec::from_iter(never_stored.iter().filter(|it| markers(&stored).contains(*it))), [&""; 0]);

    others.run("CREATE TABLE t (id int PRIMARY KEY); SELECT intake.define_sink('all', '{kept,lots}')");
    let shares = "sources.shared.budget = { requests = 9, per = 'path' }\n".to_owned()
        + &crate::sources::bare_job(&site, "source = 'shared'");
    let its_run = Driver::new(&db, &shares).env("PGUSER", &other).run(&["run"]).exits(75).says("is blocked").output();
    let called = [others.run(CALL_EVERYTHING), reads.run(CALL_EVERYTHING)].concat();
    assert!(called.lines().count() > 1000);
    let seen = [its_run, called, everything_for(&db, &other), everything_for(&db, &reader)].concat();
    let leaks = Vec::from_iter(seen.lines().filter(|line| !markers(line).is_empty()));
    assert_eq!(leaks, [""; 0]);
    assert!(!seen.contains(&receiver::SECRET[6..]));
    assert_eq!(
        reads.run("SELECT kind, status, host, detail FROM intake.failures WHERE job = 'refused'"),
        format!("http|400|{0}|http, {0}, HTTP 400 (hidden)", &site.url[7..])
    );

    db.run(&format!("GRANT SELECT ON ALL TABLES IN SCHEMA public TO {reader}"));
    let quoted = "6600066 7700077 case cell group line lot missing rejected value";
    assert_eq!(Vec::from_iter(markers(&everything_for(&db, &reader))).join(" "), quoted);
    db.run("ALTER TABLE bad ENABLE ROW LEVEL SECURITY");
    assert!(!markers(&all_shown(&mut reads)).contains("value"));
}
