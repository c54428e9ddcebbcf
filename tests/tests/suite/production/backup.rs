use std::collections::HashMap;
use std::path::{Path, PathBuf};

use intake_tests::sites::items;

use super::*;

#[test]
fn every_kind_of_dump_restores_everything_on_another_cluster_and_work_resumes() {
    let (source, target) = (Cluster::start(), Cluster::start());
    let mut db = source.database("");
    stored::fill(&mut db);
    stored::fill_newer(&mut db);
    stored::withhold(&mut db);
    let layout = stored::layout(&mut db);
    let before = stored::contents(&mut db, &layout);
    let mut admin = Database::existing(target.port, "postgres");
    for (format, dump, restore) in [
        ("plain", "", "psql -X -v ON_ERROR_STOP=1 -f"),
        ("custom", "", "pg_restore --exit-on-error"),
        ("directory", "-j4", "pg_restore --exit-on-error -j4"),
    ] {
        succeed(
            target.command("pg_dump").args(["-F", format, "-f", format, "-d", &db.url()]).args(dump.split_whitespace()),
        );
        admin.run(&format!("CREATE DATABASE {format}"));
        let (mut restored, (program, options)) =
            (Database::existing(target.port, format), restore.split_once(' ').unwrap());
        succeed(target.command(program).args(["-d", &restored.url()]).args(options.split(' ')).arg(format));
        assert_eq!(stored::contents(&mut restored, &layout), before, "{format}");
        stored::resume_newer(&mut restored);
        stored::resume(&mut restored);
    }
}

#[test]
fn a_role_that_is_no_superuser_can_dump_by_reading_all_data_or_leaving_the_schema_out() {
    let cluster = Cluster::start();
    let mut db = cluster.database("");
    db.run("SELECT intake.define_source('kept_source')");
    let role = db.role("backup");
    let url = db.url_as(&role);
    let dump = |options: &[&str]| succeed(cluster.command("pg_dump").args(["-d", &url]).args(options));
    assert!(!dump(&["--exclude-schema", "intake"]).contains("kept_source"));
    db.run(&format!("GRANT pg_read_all_data TO {role}"));
    assert!(dump(&[]).contains("kept_source"));
}

#[test]
fn pg_upgrade_keeps_everything_and_work_resumes() {
    // With no older server at hand, it goes to another cluster of the same version.
    let ours = PathBuf::from(succeed(std::process::Command::new("pg_config").arg("--bindir")).trim());
    let programs = std::env::var_os("INTAKE_TEST_OLD_BINDIR").map_or(ours, PathBuf::from);
    let (old, new) = (
        Cluster::create(&programs, &["--data-checksums"]).started(),
        Cluster::create(Path::new(""), &["--data-checksums"]),
    );
    let mut db = old.database("");
    stored::fill(&mut db);
    stored::fill_newer(&mut db);
    stored::withhold(&mut db);
    let layout = stored::layout(&mut db);
    let before = stored::contents(&mut db, &layout);
    old.control(&["stop"]);
    let (mut upgrade, port) = (new.command("pg_upgrade"), new.port.to_string());
    upgrade.arg("-b").arg(&programs).arg("-d").arg(old.path().join("data")).env_remove("PGHOST");
    succeed(upgrade.args(["-D", "data", "-U", "postgres", "--no-sync", "-p", &port, "-P", &port]));
    let new = new.started();
    let mut db = Database::existing(new.port, &db.name);
    assert_eq!(stored::contents(&mut db, &layout), before);
    stored::resume_newer(&mut db);
    stored::resume(&mut db);
}

#[test]
fn the_views_work_on_a_standby() {
    let primary = Cluster::start();
    let mut db = primary.database("");
    stored::fill(&mut db);
    db.run("SELECT intake.start_run('j')");
    let standby = primary.standby();
    let mut replica = Database::existing(standby.port, &db.name);
    for view in public_views(&mut db) {
        let count = format!("SELECT count(v::text) FROM {view} v");
        assert_eq!(replica.run(&count), db.run(&count), "{view}");
    }
    assert_eq!(crate::last_run(&mut replica, "outcome"), "running");
    assert!(replica.run("SELECT intake.metrics()").contains("intake_audit_missing"));
    Driver::new(&replica, "").run(&["report"]).exits(0).says("Failures and loss");
}

#[test]
fn a_renamed_or_dropped_target_is_named_and_dropping_the_extension_leaves_the_tables() {
    let site = items::site(5);
    let (mut db, driver) = crate::collector(&site, "");
    driver.run(&["run"]).exits(0);
    db.run("ALTER TABLE t RENAME TO renamed");
    driver.run(&["run"]).exits(2).says("relation \"t\" does not exist");
    assert_eq!(db.run("SELECT intake.check_job('t'); SELECT target FROM intake.jobs"), "\nrenamed");
    db.run("ALTER TABLE renamed RENAME TO t; CREATE TABLE kept AS TABLE t; DROP TABLE t");
    db.refuses("SELECT intake.start_run('t')", "42P01", "public.t, the target of job \"t\", no longer exists");
    db.run("ALTER TABLE kept RENAME TO t; ALTER TABLE t ADD PRIMARY KEY (id)");
    driver.run(&["run"]).exits(0).says("5 unchanged");

    stored::fill(&mut db);
    db.run("DROP EXTENSION pg_intake");
    assert_eq!(db.run(r#"SELECT count(*) FROM t; SELECT count(*) FROM "내 자료".lots; SELECT count(*) FROM pg_class WHERE relnamespace = 'intake'::regnamespace"#), "5\n2\n0");
}

/// For each object of a user's, `pg_dump` walks every path through the extension's objects, once for each column that
/// is used on the way. A million take about half a second.
#[test]
fn a_users_view_of_any_public_object_leaves_pg_dump_few_paths_to_walk() {
    fn paths<'a>(from: &'a str, uses: &[(&'a str, &'a str)], known: &mut HashMap<&'a str, u64>) -> u64 {
        if !known.contains_key(from) {
            // It ends a cycle, such as that of a type and its functions.
            known.insert(from, 0);
            let below: u64 = uses.iter().filter(|it| it.0 == from).map(|it| paths(it.1, uses, known)).sum();
            known.insert(from, below + 1);
        }
        known[from]
    }
    let mut db = Database::new("");
    let uses = db.run(
        "SELECT coalesce(r.ev_class, d.objid), d.refobjid
         FROM pg_depend d LEFT JOIN pg_rewrite r ON (r.tableoid, r.oid) = (d.classid, d.objid) WHERE d.deptype <> 'e'",
    );
    let public = db.run(
        r"SELECT oid, relnatts, relname FROM pg_class
          WHERE relnamespace = 'intake'::regnamespace AND relkind = 'v' AND relname NOT LIKE '\_%'
          UNION ALL
          SELECT oid, 1, proname FROM pg_proc WHERE pronamespace = 'intake'::regnamespace AND proname NOT LIKE '\_%'",
    );
    let (uses, mut known) = (Vec::from_iter(uses.lines().filter_map(|line| line.split_once('|'))), HashMap::new());
    let counts = public.lines().map(|line| {
        let [id, columns, name] = Vec::from_iter(line.split('|'))[..] else { panic!("{line}") };
        (paths(id, &uses, &mut known) * columns.parse::<u64>().unwrap(), name)
    });
    let (most, name) = counts.max().unwrap();
    assert!((1000..5_000_000).contains(&most), "{name} has {most}");
}

#[test]
fn what_is_dropped_takes_its_rows_with_it() {
    let mut db = Database::new("");
    stored::fill(&mut db);
    stored::fill_newer(&mut db);
    stored::withhold(&mut db);
    db.run(
        "SELECT intake.drop_job(j) FROM unnest('{parcels,stock,offers,carts,reserved,documents,j}'::text[]) j;
         SELECT intake.drop_site('school'), intake.drop_sink('s'), intake.drop_sink('stranger')",
    );
    let mut left: Vec<_> = stored::layout(&mut db)
        .into_iter()
        .map(|(table, _)| table)
        .filter(|table| !db.run(&format!("TABLE {table}")).is_empty())
        .collect();
    left.sort();
    assert_eq!(
        left,
        [
            "intake._announced",
            "intake._budget",
            "intake._event",
            "intake._permit",
            "intake._sealed_token",
            "intake._source"
        ]
    );
}

#[test]
fn a_selective_dump_restores_and_only_a_job_whose_table_is_left_out_loses_it() {
    let cluster = Cluster::start();
    let mut db = cluster.database(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (LIKE t INCLUDING ALL); CREATE SCHEMA other; CREATE TABLE other.t (LIKE t INCLUDING ALL);
         SELECT intake.define_job(j, j::regclass) FROM unnest('{t,u,other.t}'::text[]) j",
    );
    for (copy, options, lost) in
        [("schemas", "-n public -n intake --extension pg_intake", "other.t"), ("tables", "-T u", "u")]
    {
        succeed(cluster.command("pg_dump").args(["-Fc", "-f", copy, "-d", &db.url()]).args(options.split(' ')));
        db.run(&format!("CREATE DATABASE {copy}"));
        let mut restored = Database::existing(cluster.port, copy);
        // A dump of chosen schemas makes each of them.
        restored.run(if copy == "schemas" { "DROP SCHEMA public" } else { "" });
        succeed(cluster.command("pg_restore").args(["--exit-on-error", "-d", &restored.url(), copy]));
        restored.run(&format!("SELECT intake.check_job(job) FROM intake.jobs WHERE job <> '{lost}'"));
        assert_eq!(restored.run("SELECT count(*) FROM intake.jobs"), "3");
        restored.refuses(&format!("SELECT intake.start_run('{lost}')"), "42P01", "no longer exists");
    }
}
