//! Each released schema in sql/frozen must work under this library, and update to a fresh one.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use intake_tests::sites::items;
use intake_tests::{sql_source, upgrade_script};

use super::*;
use crate::jobs::access::with_level;
use crate::jobs::{apply, claim, finish};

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

/// Each frozen script is installable under a version of its own, which updates to the one that it stands for.
static FROZEN_VERSIONS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let scripts = PathBuf::from(succeed(Command::new("pg_config").arg("--sharedir")).trim()).join("extension");
    let install = |version: String| {
        std::fs::write(scripts.join(format!("pg_intake--{version}.frozen.sql")), sql_source::frozen(&version)).unwrap();
        std::fs::write(scripts.join(format!("pg_intake--{version}.frozen--{version}.sql")), "").unwrap();
        format!("{version}.frozen")
    };
    let versions: Vec<_> = sql_source::released_versions().into_iter().map(install).collect();
    assert!(!versions.is_empty());
    versions
});

pub const FIRST_RELEASE: &str = "0.1.0.frozen";
const THIS_RELEASE: &str = concat!(env!("CARGO_PKG_VERSION"), ".frozen");

pub fn released(version: &str) -> Database {
    LazyLock::force(&FROZEN_VERSIONS);
    Database::new(&format!("DROP EXTENSION pg_intake; CREATE EXTENSION pg_intake VERSION '{version}'")).ordinary()
}

/// A new database with no extension, into which a dump of `db` is restored without an error.
fn restored(db: &Database) -> Database {
    let (copy, dump) = (
        Database::new("DROP EXTENSION pg_intake; DROP SCHEMA intake").ordinary(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    succeed(Command::new("pg_dump").args(["-Fc", "-d", &db.url(), "-f"]).arg(dump.path()));
    succeed(Command::new("pg_restore").args(["--single-transaction", "-d", &copy.url()]).arg(dump.path()));
    copy
}

/// Leaves every kind of work that the release knows half done.
fn fill(session: &mut Session, version: &str) {
    stored::fill(session);
    if version != FIRST_RELEASE {
        stored::fill_newer(session);
    }
}

fn resume(session: &mut Session, version: &str) {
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
fn the_upgrade_script_has_the_present_definitions() {
    let is_current = std::fs::read_to_string(upgrade_script::path()).is_ok_and(|text| text == upgrade_script::text());
    assert!(is_current, "run scripts/write-upgrade");
}

#[test]
fn each_release_runs_on_this_library_and_updates_to_a_fresh_schema_with_its_data() {
    let fresh = Database::new("").ordinary().run(CATALOG);
    for version in &*FROZEN_VERSIONS {
        let [mut waiting, mut updated] = [(); 2].map(|()| released(version));
        fill(&mut waiting, version);
        resume(&mut waiting, version);
        let proposed = waiting.run(r#"SELECT intake.suggest_table('x', '[{"id": 1, "zip": "90210"}]')"#);
        assert!(proposed.contains("zip text") && proposed.contains("PRIMARY KEY (id)"), "{proposed}");

        fill(&mut updated, version);
        let layout = stored::layout(&mut updated);
        let before = stored::contents(&mut updated, &layout);
        // The first release could not work under it, so a user adds it last.
        updated.run("CREATE PUBLICATION everything FOR ALL TABLES");
        updated.run("ALTER EXTENSION pg_intake UPDATE");
        assert_same_lines(&fresh, &updated.run(CATALOG));
        assert_eq!(stored::contents(&mut updated, &layout), before);
        resume(&mut updated, version);
    }
}

#[test]
fn a_dump_of_each_release_restores_straight_into_this_one() {
    for version in &*FROZEN_VERSIONS {
        let mut old = released(version);
        let role = filled_by_operator(&mut old, version);
        let (layout, mut new) = (stored::layout(&mut old), restored(&old));
        assert_eq!(
            new.run("SELECT extversion FROM pg_extension WHERE extname = 'pg_intake'"),
            env!("CARGO_PKG_VERSION")
        );
        assert_eq!(stored::contents(&mut new, &layout), stored::contents(&mut old, &layout));
        // A dump cannot hold grants on what is newer than it.
        if version != THIS_RELEASE {
            let grant = format!("grant_access('{role}', 'operator')");
            Driver::new(&new, "").env("PGUSER", &role).run(&["status"]).exits(1).says(&grant);
            new.run(&format!("SELECT intake.{grant}"));
        }
        resume(&mut Session::connect(&new.url_as(&role)), version);
    }
}

#[test]
fn a_partition_that_the_first_release_left_half_read_resumes_and_is_replaced_only_after_a_whole_read() {
    // In the last, the total has fallen since.
    for (replace, total, pages, rows) in [
        ("", 25, vec![3], "26"),
        ("replace = []", 25, vec![3, 1, 2, 3], "25"),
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
        old.run("ALTER EXTENSION pg_intake UPDATE");
        for mut db in [old, from_dump] {
            site.take_requests();
            Driver::new(&db, &items::job("t", &site, replace)).run(&["run"]).exits(0);
            assert_eq!((site.take_numbers("page"), &*db.run("SELECT count(*) FROM t")), (pages.clone(), rows));
        }
    }
}

#[test]
fn levels_survive_an_update_and_a_dump_after_it() {
    for version in &*FROZEN_VERSIONS {
        let (mut db, mut fresh) = (released(version), Database::new(""));
        let operator = filled_by_operator(&mut db, version);
        let [reader, emitter] = ["reader", "emitter"].map(|level| with_level(&mut db, level, level).0);
        let changes = format!(
            "REVOKE EXECUTE ON FUNCTION intake.drop_sink FROM {operator}; GRANT SELECT ON intake.runs TO {emitter};
             ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {emitter}; ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO {emitter}"
        );
        db.run(&format!("{changes}; ALTER EXTENSION pg_intake UPDATE"));
        for (role, level) in [(&operator, "operator"), (&reader, "reader"), (&emitter, "emitter")] {
            fresh.run(&format!("SELECT intake.grant_access('{role}', '{level}')"));
        }
        fresh.run(&changes);
        let grants = "SELECT o.name, a.grantee::regrole, a.privilege_type FROM (
                SELECT oid::regprocedure::text, proacl FROM pg_proc WHERE pronamespace = 'intake'::regnamespace
                UNION ALL SELECT oid::regclass::text, relacl FROM pg_class WHERE relnamespace = 'intake'::regnamespace
            ) o(name, acl), aclexplode(o.acl) a WHERE a.grantee <> 'postgres'::regrole";
        assert_same_lines(&fresh.run(grants), &db.run(grants));
        let mut copy = restored(&db);
        assert_same_lines(&fresh.run(grants), &copy.run(grants));
        resume(&mut Session::connect(&copy.url_as(&operator)), version);
    }
}

#[test]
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
        db.run("ALTER EXTENSION pg_intake UPDATE");
        assert_eq!(db.run(read), before);
        assert_eq!(restored(&db).run("TABLE mine"), db.run("TABLE mine"));
    }
}

#[test]
fn an_update_names_a_users_object_that_rests_on_a_private_one_and_drops_nothing() {
    let mut db = released(FIRST_RELEASE);
    db.run("CREATE VIEW mine AS SELECT intake._now()");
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
