//! Each released schema in sql/frozen must work under this library, and update to a fresh one.

use std::io::Read;
use std::path::PathBuf;
use std::process::Command;

use super::*;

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
        UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM tables)
        UNION ALL SELECT concat_ws(' ', enumtypid::regtype, array_agg(enumlabel ORDER BY enumsortorder)) FROM pg_enum GROUP BY enumtypid
    ) objects(line)";

/// Makes each frozen script installable under a version of its own, which updates to the one that it stands for.
fn frozen_versions() -> Vec<String> {
    let scripts = PathBuf::from(succeed(Command::new("pg_config").arg("--sharedir")).trim()).join("extension");
    let install = |entry: std::io::Result<std::fs::DirEntry>| {
        let (path, mut sql) = (entry.unwrap().path(), String::new());
        let version = path.file_name().unwrap().to_str().unwrap().trim_end_matches(".sql.gz");
        flate2::read::GzDecoder::new(std::fs::File::open(&path).unwrap()).read_to_string(&mut sql).unwrap();
        std::fs::write(scripts.join(format!("pg_intake--{version}.frozen.sql")), sql).unwrap();
        std::fs::write(scripts.join(format!("pg_intake--{version}.frozen--{version}.sql")), "").unwrap();
        format!("{version}.frozen")
    };
    std::fs::read_dir(project_path("sql/frozen")).unwrap().map(install).collect()
}

#[test]
fn each_release_runs_on_this_library_and_updates_to_a_fresh_schema_with_its_data() {
    let (fresh, versions) = (Database::new("").run(CATALOG), frozen_versions());
    assert!(!versions.is_empty());
    for version in versions {
        let [mut waiting, mut updated] = [(); 2].map(|()| {
            let mut db =
                Database::new(&format!("DROP EXTENSION pg_intake; CREATE EXTENSION pg_intake VERSION '{version}'"));
            stored::fill(&mut db);
            db
        });
        stored::resume(&mut waiting);

        let layout = stored::layout(&mut updated);
        let before = stored::contents(&mut updated, &layout);
        updated.run("ALTER EXTENSION pg_intake UPDATE");
        let catalog = updated.run(CATALOG);
        let only_in = |one: &str, other: &str| {
            one.lines().filter(|line| !other.lines().any(|same| same == *line)).map(String::from).collect::<Vec<_>>()
        };
        assert_eq!((only_in(&fresh, &catalog), only_in(&catalog, &fresh)), (vec![], vec![]), "updated from {version}");
        assert_eq!(stored::contents(&mut updated, &layout), before);
        stored::resume(&mut updated);
    }
}

#[test]
fn the_driver_refuses_an_extension_of_another_version() {
    let mut db = Database::new("");
    assert_eq!(db.run("SELECT intake.version()"), env!("CARGO_PKG_VERSION"));
    let metadata = std::fs::read_to_string(project_path("META.json")).unwrap();
    assert_eq!(metadata.matches(concat!("\"version\": \"", env!("CARGO_PKG_VERSION"), "\"")).count(), 2);
    db.run("UPDATE pg_extension SET extversion = '0.0.9' WHERE extname = 'pg_intake'");
    Driver::new(&db, "")
        .run(&["status"])
        .exits(1)
        .says("the extension is version 0.0.9")
        .says("ALTER EXTENSION pg_intake UPDATE");
}
