//! What each release has stored, with its own library and its schema from sql/frozen, must open in this one.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, RwLock};

use intake_tests::sites::items;
use intake_tests::{sql_source, upgrade_script};

use super::*;
use crate::jobs::access::with_level;
use crate::jobs::{apply, claim, finish};
use crate::privacy::all_shown;
use crate::sources::logins::{of_client, tenants};

/// Everything about the extension's objects, a line for each.
const CATALOG: &str = r"
    WITH tables AS (SELECT * FROM pg_class WHERE relnamespace = 'intake'::regnamespace)
    SELECT replace(line, E'\n', ' ') FROM (
        SELECT concat_ws(' ', pg_get_functiondef(oid), proacl, obj_description(oid, 'pg_proc')) FROM pg_proc WHERE pronamespace = 'intake'::regnamespace
        UNION ALL SELECT concat_ws(' ', relname, relkind, reloptions, relacl, obj_description(oid, 'pg_class'), obj_description(reltype, 'pg_type'),
            pg_get_viewdef(oid), pg_get_indexdef(oid), oid = ANY ((SELECT extconfig FROM pg_extension WHERE extname = 'pg_intake')::oid[])) FROM tables
        UNION ALL SELECT concat_ws(' ', relname, rank() OVER (PARTITION BY relname ORDER BY attnum), attname, format_type(atttypid, atttypmod), attnotnull, attidentity,
            attcollation::regcollation, (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum)))
            FROM tables JOIN pg_attribute ON attrelid = tables.oid AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT concat_ws(' ', conrelid::regclass, conname, pg_get_constraintdef(oid)) FROM pg_constraint WHERE connamespace = 'intake'::regnamespace
        UNION ALL SELECT concat_ws(' ', pg_get_triggerdef(oid), tgenabled) FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM tables)
        UNION ALL SELECT concat_ws(' ', enumtypid::regtype, array_agg(enumlabel ORDER BY enumsortorder)) FROM pg_enum
            WHERE enumtypid IN (SELECT oid FROM pg_type WHERE typnamespace = 'intake'::regnamespace) GROUP BY enumtypid
    ) objects(line)";

const GRANTS: &str = "SELECT o.name, a.grantee::regrole, a.privilege_type FROM (
        SELECT oid::regprocedure::text, proacl FROM pg_proc WHERE pronamespace = 'intake'::regnamespace
        UNION ALL SELECT oid::regclass::text, relacl FROM pg_class WHERE relnamespace = 'intake'::regnamespace
    ) o(name, acl), aclexplode(o.acl) a WHERE a.grantee <> 'postgres'::regrole";

/// Each frozen script is installable under a version of its own, which updates to the one that it stands for.
static FROZEN_VERSIONS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let scripts = PathBuf::from(succeed(Command::new("pg_config").arg("--sharedir")).trim()).join("extension");
    let install = |version: String| {
        let suffix = if version == env!("CARGO_PKG_VERSION") { String::new() } else { format!("-{version}") };
        let script = sql_source::frozen(&version).replace("MODULE_PATHNAME", &format!("$libdir/pg_intake{suffix}"));
        std::fs::write(scripts.join(format!("pg_intake--{version}.frozen.sql")), script).unwrap();
        std::fs::write(scripts.join(format!("pg_intake--{version}.frozen--{version}.sql")), "").unwrap();
        format!("{version}.frozen")
    };
    let versions: Vec<_> = sql_source::released_versions().into_iter().map(install).collect();
    assert!(!versions.is_empty());
    versions
});

const FIRST_RELEASE: &str = "0.1.0.frozen";
const THIS_RELEASE: &str = concat!(env!("CARGO_PKG_VERSION"), ".frozen");

/// An update has so many subtransactions that, while it lasts, no session of the cluster can tell which rows are new.
/// A list that replaces is then read twice, which the stored work does not expect.
static UPDATING: RwLock<()> = RwLock::new(());

fn released(version: &str) -> Database {
    LazyLock::force(&FROZEN_VERSIONS);
    let mut db = empty();
    db.run(&format!("CREATE EXTENSION pg_intake VERSION '{version}'"));
    db
}

fn empty() -> Database {
    let mut db = Database::new("DROP EXTENSION pg_intake; DROP SCHEMA intake").ordinary();
    // A session keeps the library that it has loaded.
    db.reconnect();
    db
}

/// Has the same effect as new files in place of the release's.
fn install_this_library(db: &mut Database) {
    db.run("UPDATE pg_proc SET probin = '$libdir/pg_intake' WHERE probin LIKE '$libdir/pg_intake-%'");
    db.reconnect();
}

fn update(db: &mut Database) {
    install_this_library(db);
    let _alone = UPDATING.write();
    db.run("ALTER EXTENSION pg_intake UPDATE");
}

/// A new database into which a dump of `db` is restored, with the errors of that.
fn restored_with_errors(db: &Database) -> (Database, Vec<String>) {
    let (copy, dump) = (empty(), tempfile::NamedTempFile::new().unwrap());
    succeed(Command::new("pg_dump").args(["-Fc", "-d", &db.url(), "-f"]).arg(dump.path()));
    let output = Command::new("pg_restore").args(["-d", &copy.url()]).arg(dump.path()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    (copy, said.split("pg_restore: error: ").skip(1).map(String::from).collect())
}

fn follow_the_manual_after_a_restore(db: &mut Database) {
    let manual = std::fs::read_to_string(project_path("docs/upgrading.md")).unwrap();
    db.run(manual.split("```sql").nth(2).unwrap().split("```").next().unwrap());
}

fn restored(db: &Database) -> Database {
    let (copy, errors) = restored_with_errors(db);
    assert_eq!(errors, [""; 0]);
    copy
}

/// Leaves every kind of work that the release knows half done.
fn fill(session: &mut Session, version: &str) {
    let _no_update = UPDATING.read();
    stored::fill(session);
    if version != FIRST_RELEASE {
        stored::fill_newer(session);
    }
}

fn fill_as_superuser(db: &mut Database, version: &str) {
    if ![FIRST_RELEASE, "0.2.0.frozen"].contains(&version) {
        stored::withhold(db);
    }
}

fn resume(session: &mut Session, version: &str) {
    let _no_update = UPDATING.read();
    if version != FIRST_RELEASE {
        stored::resume_newer(session);
    }
    stored::resume(session);
}

/// An operator who has filled the database with work of its own.
fn filled_by_operator(db: &mut Database, version: &str) -> String {
    let ((role, mut operator), name) = (with_level(db, "operator", "operator"), db.name.clone());
    db.run(&format!("GRANT CREATE ON DATABASE {name} TO {role}; GRANT CREATE ON SCHEMA public TO {role}"));
    fill(&mut operator, version);
    role
}

fn assert_same_lines(one: &str, other: &str) {
    let only_in = |one: &str, other: &str| {
        one.lines()
            .filter(|line| !other.lines().any(|same| same == *line))
            .take(20)
            .map(String::from)
            .collect::<Vec<_>>()
    };
    assert_eq!((only_in(one, other), only_in(other, one)), (vec![], vec![]));
}

#[test]
fn the_upgrade_scripts_have_the_present_definitions() {
    for (path, text) in upgrade_script::all() {
        assert!(std::fs::read_to_string(path).is_ok_and(|stored| stored == text), "run scripts/write-upgrade");
    }
}

#[test]
#[cfg_attr(not(has_releases), ignore = "needs the history")]
fn applications_emit_and_upsert_between_the_new_files_and_the_update() {
    for version in &*FROZEN_VERSIONS {
        let mut db = released(version);
        let [operator, emitter] = ["operator", "emitter"].map(|level| with_level(&mut db, level, level).0);
        db.run(&format!("{} GRANT ALL ON t TO {operator}; SELECT intake.define_sink('s')", items::TABLE));
        install_this_library(&mut db);
        let [mut operator, mut emitter] = [operator, emitter].map(|role| Session::connect(&db.url_as(&role)));
        emitter.run("SELECT intake.emit('orders', 'k', '1')");
        emitter.refuses("SELECT intake.upsert('t', '[]')", "42501", "upsert");
        for (id, kind, settings) in
            [(1, "text", "{}"), (2, "json", "{}"), (3, "jsonb", r#"{"on_bad_record": "reject"}"#)]
        {
            let call = format!(r#"intake.upsert('t', '[{{"id": {id}}}]'::{kind}, settings => '{settings}')"#);
            assert_eq!(operator.run(&format!("SELECT inserted FROM {call}")), "1");
        }
        update(&mut db);
        assert_eq!(db.run("SELECT topic, key FROM intake.claim_events('s') ORDER BY 1"), "orders|k");
    }
}

#[test]
#[cfg_attr(not(has_releases), ignore = "needs the history")]
fn each_release_updates_to_a_fresh_schema_with_its_data() {
    let fresh = Database::new("").ordinary().run(CATALOG);
    for version in &*FROZEN_VERSIONS {
        let mut updated = released(version);
        fill(&mut updated, version);
        fill_as_superuser(&mut updated, version);
        let layout = stored::layout(&mut updated);
        let before = stored::contents(&mut updated, &layout);
        // The first release could not work under it, so a user adds it last.
        updated.run("CREATE PUBLICATION everything FOR ALL TABLES");
        update(&mut updated);
        assert_same_lines(&fresh, &updated.run(CATALOG));
        assert_eq!(stored::contents(&mut updated, &layout), before);
        resume(&mut updated, version);
    }
}

#[test]
#[cfg_attr(not(has_releases), ignore = "needs the history")]
fn a_dump_of_each_release_restores_straight_into_this_one() {
    for version in &*FROZEN_VERSIONS {
        let mut old = released(version);
        let role = filled_by_operator(&mut old, version);
        fill_as_superuser(&mut old, version);
        let [reader, emitter] = ["reader", "emitter"].map(|level| with_level(&mut old, level, level).0);
        let (layout, (mut new, mut errors)) = (stored::layout(&mut old), restored_with_errors(&old));
        errors.retain(|error| !(error.contains("does not exist") && error.contains("Command was: GRANT ")));
        assert_eq!(errors, [""; 0]);
        assert_eq!(
            new.run("SELECT extversion FROM pg_extension WHERE extname = 'pg_intake'"),
            env!("CARGO_PKG_VERSION")
        );
        assert_eq!(stored::contents(&mut new, &layout), stored::contents(&mut old, &layout));
        if version != THIS_RELEASE {
            let grant = format!("grant_access('{role}', 'operator')");
            Driver::new(&new, "").env("PGUSER", &role).run(&["status"]).exits(1).says(&grant);
            follow_the_manual_after_a_restore(&mut new);
        }
        let mut fresh = Database::new("");
        for (role, level) in [(&role, "operator"), (&reader, "reader"), (&emitter, "emitter")] {
            fresh.run(&format!("SELECT intake.grant_access('{role}', '{level}')"));
        }
        assert_same_lines(&fresh.run(GRANTS), &new.run(GRANTS));
        resume(&mut Session::connect(&new.url_as(&role)), version);
    }
}

#[test]
#[cfg_attr(not(has_releases), ignore = "needs the history")]
fn a_partition_that_the_first_release_left_half_read_resumes_and_is_replaced_only_after_a_whole_read() {
    // In the last, the total has fallen since.
    for (replace, total, pages, rows) in [
        ("", 25, vec![3], "26"),
        ("replace = []", 25, vec![3, 1, 2, 3, 1, 2, 3], "25"),
        ("settings.refresh_every = 'never'", 26, vec![3, 1, 2, 3], "26"),
    ] {
        let site = items::site(25);
        let mut old = released(FIRST_RELEASE);
        let settings = if replace.starts_with("replace") { r#"{"replace": []}"# } else { "{}" };
        old.run(&format!(
            "{} INSERT INTO t VALUES (99); SELECT intake.define_job('t', 't', settings => '{settings}')",
            items::TABLE
        ));
        // As that driver wrote it.
        let request = format!(r#"[["page={{page}}","size={{size}}","url={}/t"],[1,10,null]]"#, site.url);
        let digest = old.run(&format!("SELECT left(encode(sha256('{request}'), 'hex'), 8)"));
        let checkpoint =
            format!(r#"{{"request": "{digest}", "pages": 2, "records": 20, "total": {total}, "last": "1"}}"#);
        let run = old.number("SELECT intake.start_run('t')");
        let token = claim(&mut old, run);
        apply(&mut old, &token, &items::records(1..=20).to_string(), &format!(", '{checkpoint}'"));
        finish(&mut old, run);

        let from_dump = restored(&old);
        update(&mut old);
        for mut db in [old, from_dump] {
            site.take_requests();
            Driver::new(&db, &items::job("t", &site, replace)).run(&["run"]).exits(0);
            assert_eq!((site.take_numbers("page"), &*db.run("SELECT count(*) FROM t")), (pages.clone(), rows));
        }
    }
}

#[test]
#[cfg_attr(not(has_releases), ignore = "needs the history")]
fn levels_survive_an_update_and_a_dump_after_it() {
    for version in &*FROZEN_VERSIONS {
        let (mut db, mut fresh) = (released(version), Database::new(""));
        let operator = filled_by_operator(&mut db, version);
        let [reader, emitter] = ["reader", "emitter"].map(|level| with_level(&mut db, level, level).0);
        let changes = format!(
            "REVOKE SELECT ON intake.rejects FROM {reader}; GRANT SELECT ON intake.runs TO {emitter};
             ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {emitter}; ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO {emitter}"
        );
        db.run(&changes);
        update(&mut db);
        for (role, level) in [(&operator, "operator"), (&reader, "reader"), (&emitter, "emitter")] {
            fresh.run(&format!("SELECT intake.grant_access('{role}', '{level}')"));
        }
        fresh.run(&changes);
        assert_same_lines(&fresh.run(GRANTS), &db.run(GRANTS));
        let mut copy = restored(&db);
        assert_same_lines(&fresh.run(GRANTS), &copy.run(GRANTS));
        resume(&mut Session::connect(&copy.url_as(&operator)), version);
    }
}

#[test]
#[cfg_attr(not(has_releases), ignore = "needs the history")]
fn grants_of_single_functions_become_the_nearest_level_and_the_update_says_what_differs() {
    for version in FROZEN_VERSIONS.iter().filter(|version| *version != THIS_RELEASE) {
        let mut db = released(version);
        let [nearly, whole, emitter] = [("nearly", "operator"), ("whole", "operator"), ("emitter", "emitter")]
            .map(|(name, level)| with_level(&mut db, name, level).0);
        let [single, passed_on] = ["single", "passed_on"].map(|name| db.role(name));
        db.run(&format!(
            "REVOKE EXECUTE ON FUNCTION intake.start_run FROM {nearly}; GRANT USAGE ON SCHEMA intake TO {single}, {passed_on};
            GRANT EXECUTE ON FUNCTION intake.start_run TO {single}; GRANT EXECUTE ON FUNCTION intake.emit TO {emitter} WITH GRANT OPTION;
            SET ROLE {emitter}; GRANT EXECUTE ON FUNCTION intake.emit TO {passed_on}; RESET ROLE"
        ));
        install_this_library(&mut db);
        let _alone = UPDATING.write();
        let psql =
            Command::new("psql").args(["-X", &db.url(), "-c", "ALTER EXTENSION pg_intake UPDATE"]).output().unwrap();
        let said = String::from_utf8(psql.stderr).unwrap();
        assert_same_lines(
            &Vec::from_iter(said.lines().filter_map(|line| line.strip_prefix("WARNING:  "))).join("\n"),
            &format!("role {nearly} can now also call: start_run\nrole {single} can no longer call: start_run"),
        );
        let may_call = |role: &String, call: &str| {
            Session::connect(&db.url_as(role)).attempt(&format!("SELECT intake.{call}")).is_ok()
        };
        assert_eq!(
            [&nearly, &whole, &single, &passed_on].map(|role| may_call(role, "lift_pause()")),
            [true, true, false, false]
        );
        assert_eq!([&single, &passed_on].map(|role| may_call(role, "emit('a', 'k', '1')")), [false, true]);
    }
}

#[test]
#[cfg_attr(not(has_releases), ignore = "needs the history")]
fn users_views_over_every_public_view_and_function_survive_an_update() {
    const VIEWS: &str = r"
        SELECT format('CREATE VIEW public.%I AS SELECT * FROM %s;', 'of_' || relname, oid::regclass)
        FROM pg_class WHERE relnamespace = 'intake'::regnamespace AND relkind = 'v' AND relname NOT LIKE '\_%'
        UNION ALL
        SELECT format('CREATE VIEW public.%I AS SELECT %s FROM intake.%I(%s) f;', 'calls_' || oid,
            CASE prorettype WHEN 'void'::regtype THEN '1' ELSE '*' END, proname,
            (SELECT string_agg('NULL::' || t::regtype, ', ') FROM unnest(proargtypes) t))
        FROM pg_proc WHERE pronamespace = 'intake'::regnamespace AND prokind = 'f' AND proname NOT LIKE '\_%'";
    for version in &*FROZEN_VERSIONS {
        let mut db = released(version);
        fill(&mut db, version);
        let views = db.run(VIEWS);
        db.run(&format!(
            "{views} CREATE MATERIALIZED VIEW kept AS SELECT r FROM intake.runs r;
             CREATE VIEW mine AS SELECT p.partition, p.state, intake.listed_labels(job) FROM of_partitions p WHERE job = 'j' ORDER BY 1"
        ));
        let read =
            "TABLE mine; SELECT (r).outcome FROM kept; SELECT count(*) FROM pg_views WHERE schemaname = 'public'";
        let before = db.run(read);
        update(&mut db);
        assert_eq!(db.run(read), before);
        assert_eq!(restored(&db).run("TABLE mine"), db.run("TABLE mine"));
    }
}

#[test]
#[cfg_attr(not(has_releases), ignore = "needs the history")]
fn what_a_user_has_built_on_a_function_that_gains_arguments_is_bound_anew_with_that_users_rights() {
    let mut db = released(FIRST_RELEASE);
    let (role, mut operator) = with_level(&mut db, "operator", "operator");
    db.run(&format!("GRANT CREATE ON SCHEMA public TO {role}"));
    // The check runs whenever the view's text is read.
    operator.run(&format!(
        r#"CREATE DOMAIN mine AS int CHECK (current_user = '{role}');
        CREATE VIEW proposal WITH (security_barrier) AS SELECT intake.suggest_table('x', '[{{"id": 1}}]'), '{{1}}'::mine[];
        CREATE FUNCTION propose(records text) RETURNS text RETURN intake.suggest_table('x', records)"#
    ));
    install_this_library(&mut db);
    let words = format!("VIEW public.proposal calls a function that has changed, and its owner {role} cannot");
    db.refuses(
        &format!("REVOKE CREATE ON SCHEMA public FROM {role}; ALTER EXTENSION pg_intake UPDATE"),
        "42501",
        &words,
    );
    update(&mut db);
    let read = r#"SELECT suggest_table = propose('[{"id": 1}]'), reloptions, relowner::regrole FROM proposal, pg_class
        WHERE relname = 'proposal'"#;
    assert_eq!(Session::connect(&db.url_as(&role)).run(read), format!("t|{{security_barrier=true}}|{role}"));
}

#[test]
#[cfg_attr(not(has_releases), ignore = "needs the history")]
fn an_update_names_a_users_object_that_rests_on_a_private_one_and_drops_nothing() {
    let mut db = released(FIRST_RELEASE);
    db.run("CREATE VIEW mine AS SELECT intake._now()");
    install_this_library(&mut db);
    let _alone = UPDATING.write();
    db.refuses("ALTER EXTENSION pg_intake UPDATE", "2BP01", "mine depends on function intake._now()");
    db.run("TABLE mine; DROP VIEW mine; ALTER EXTENSION pg_intake UPDATE");
}

#[test]
fn the_driver_refuses_an_extension_of_another_version() {
    let mut db = Database::new("");
    assert_eq!(db.run("SELECT intake.version()"), env!("CARGO_PKG_VERSION"));
    db.run("UPDATE pg_extension SET extversion = '0.0.9' WHERE extname = 'pg_intake'");
    Driver::new(&db, "")
        .run(&["status"])
        .exits(1)
        .says("the extension is version 0.0.9")
        .says("ALTER EXTENSION pg_intake UPDATE");
}

#[test]
#[cfg_attr(not(has_releases), ignore = "needs the history")]
fn what_the_last_release_stored_comes_under_the_rules_of_who_sees_what() {
    let mut old = released("0.2.0.frozen");
    let (role, _) = with_level(&mut old, "other", "operator");
    old.run(&format!(r#"{} SELECT intake.define_job('j', 't', settings => '{{"emit_changes": "t"}}')"#, items::TABLE));
    let run = old.number("SELECT intake.start_run('j')");
    let token = claim(&mut old, run);
    let token = apply(&mut old, &token, r#"[{"id": 1, "v": "zzrow"}]"#, r#", '{"next": "zzlink"}'"#);
    old.run(&format!(
        "SELECT intake.record_failure('{token}', 'http', 'https://shop.example/zzpath answered HTTP 400 zzreply',
            url => 'https://shop.example/zzpath?appid=zzkey', request => 'curl zzbody')"
    ));
    finish(&mut old, run);
    let mut from_dump = restored_with_errors(&old).0;
    follow_the_manual_after_a_restore(&mut from_dump);
    update(&mut old);
    for db in [&mut old, &mut from_dump] {
        let (mut other, shown) = (Session::connect(&db.url_as(&role)), all_shown(db));
        assert!(["zzlink", "zzpath", "zzreply", "zzkey", "zzbody"].iter().all(|marker| shown.contains(marker)));
        assert_eq!(all_shown(&mut other).lines().find(|line| line.contains("zz")), None);
        assert_eq!(other.run("SELECT kind, status, host FROM intake.failures"), "http|400|shop.example");
        assert_eq!(other.run("SELECT intake.define_sink('s'); SELECT key FROM intake.claim_events('s')").trim(), "");
        assert_eq!(other.run("SELECT backlog FROM intake.outbox_status"), "1");
    }
}

#[test]
#[cfg_attr(not(has_releases), ignore = "needs the history")]
fn a_field_that_the_last_release_left_out_is_read_again_once_it_has_a_column() {
    let mut db = released("0.2.0.frozen");
    db.run(r#"CREATE TABLE t (id int PRIMARY KEY); SELECT intake.define_job('j', 't', settings => '{"since": "id"}')"#);
    let read = |db: &mut Database, records: &str| {
        let run = db.number("SELECT intake.start_run('j')");
        let token = claim(db, run);
        apply(db, &token, records, ", last => true");
        finish(db, run);
        db.run("SELECT mark IS NULL FROM intake.partitions")
    };
    assert_eq!(read(&mut db, r#"[{"id": 1, "v": "a"}]"#), "f");
    update(&mut db);
    db.run("ALTER TABLE t ADD v text");
    assert_eq!(read(&mut db, "[]"), "t");
    assert_eq!(read(&mut db, r#"[{"id": 1, "v": "a"}]"#), "f");
}

#[test]
fn a_refresh_token_that_the_last_release_sealed_is_opened_once_and_sealed_anew() {
    // Its driver stored this for refresh-1, with an access token that does not say what it is for.
    let sealed = "190f3e00c414dc893eccf426a2dd8ea81948309c3b53cecd0c989b9d2684b87b52f55f1a064dc0943d071f938cf14b7c783b86dd2bdc\
        168208a2365e2fea151b21494cae88ee0f39d70625b359c9eb0fa71b0fc17b62442aa2775f0bafa1bcef0c3d0bf071c910a99d93d5ae\
        7325877579cf3f0404352f07ae15435898114ad2f9c1a6a3acb5395ef9da7c6951bf2fc2d9dddfccd0ab6b39f0010c1b5c2589fc72";
    let site = tenants(1);
    let mut db = Database::new(&format!(
        "{} SELECT intake.store_token('job:t', '759e4140cf27d72390ab8707291828c4', decode('{sealed}', 'hex'))",
        items::TABLE
    ));
    crate::sources::run(&db, &site, &format!("request.{}", of_client(&site, "mistyped", ""))).exits(1);
    for (secret, scope) in [("first secret", "a"), ("second secret", "b")] {
        crate::sources::run(
            &db,
            &site,
            &format!("request.{}", of_client(&site, secret, &format!(", scope = '{scope}'"))),
        )
        .exits(0);
        assert_eq!(db.run("SELECT v, (SELECT count(*) FROM intake._sealed_token) FROM t"), format!("{scope}|1"));
    }
    assert_eq!(site.requests().len(), 5);
}
