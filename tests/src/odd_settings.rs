//! With `INTAKE_TEST_ODD` set, every database has its settings turned from their defaults, and publishes all of its
//! tables. The tests' own sessions have those settings too. What follows lets the same tests be written and read.

use std::sync::LazyLock;

pub static IS_ON: LazyLock<bool> = LazyLock::new(|| std::env::var_os("INTAKE_TEST_ODD").is_some());

pub const SETTINGS: [(&str, &str); 9] = [
    ("datestyle", "'German, DMY'"),
    ("lc_monetary", "'de_DE.UTF-8'"),
    ("lc_numeric", "'de_DE.UTF-8'"),
    ("lc_time", "'de_DE.UTF-8'"),
    ("extra_float_digits", "-3"),
    ("standard_conforming_strings", "off"),
    ("plan_cache_mode", "force_custom_plan"),
    ("default_transaction_isolation", "'repeatable read'"),
    ("search_path", "public, pg_catalog, pg_temp"),
];

/// A test's own table may have no key, and must still take updates. The extension's tables get no such help.
pub const PUBLICATION: &str = "
    SET client_min_messages = error; CREATE PUBLICATION everything FOR ALL TABLES; RESET client_min_messages;
    CREATE SCHEMA odd;
    CREATE FUNCTION odd.identify() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    DECLARE created regclass;
    BEGIN
        FOR created IN
            SELECT DISTINCT c.oid FROM pg_event_trigger_ddl_commands() d JOIN pg_class c ON (c.tableoid, c.oid) = (d.classid, d.objid)
            WHERE c.relkind = 'r' AND d.schema_name NOT IN ('intake', 'repack')
        LOOP
            EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', created);
        END LOOP;
    END $$;
    CREATE EVENT TRIGGER identify ON ddl_command_end WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS') EXECUTE FUNCTION odd.identify()";

/// A sink refuses any level but read committed, and says so.
pub fn uses_a_sink(sql: &str) -> bool {
    ["_sink(", "claim_events(", "settle_events(", "dead_letters("].iter().any(|call| sql.contains(call))
}

/// A column that is a whole date or time, as ISO 8601 has it. One inside other text is the product's doing, and stays.
pub fn as_iso(column: &str) -> String {
    let shape: String = column.chars().take(11).map(|c| if c.is_ascii_digit() { '9' } else { c }).collect();
    if shape.trim_end() != "99.99.9999" {
        return column.into();
    }
    let (day, month, year, time) = (&column[..2], &column[3..5], &column[6..10], &column[10..]);
    format!("{year}-{month}-{day}{}", time.replace(" UTC", "+00").replace(" KST", "+09"))
}
