//! tests/public-api.txt lists what programs may rely on. `api_growth` says how it may change.

use super::*;

const SQL_OBJECTS: &str = r"
    SELECT line FROM (
        SELECT format('function %s(%s) -> %s: %s', proname, pg_get_function_arguments(p.oid), coalesce(pg_get_function_result(p.oid), 'procedure'),
            coalesce((SELECT array_to_string(levels, ' ') FROM intake._privileges() WHERE privilege = 'EXECUTE ON ROUTINE ' || p.oid::regprocedure), 'superuser'))
        FROM pg_proc p WHERE pronamespace = 'intake'::regnamespace AND proname NOT LIKE '\_%'
        UNION ALL
        SELECT format('%s %s: %s', CASE relkind WHEN 'v' THEN 'view' ELSE 'type' END, relname, string_agg(attname || ' ' || format_type(atttypid, NULL), ', ' ORDER BY attnum))
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 WHERE relnamespace = 'intake'::regnamespace AND relname NOT LIKE '\_%' GROUP BY relkind, relname
        UNION ALL
        SELECT 'metric intake_' || m[1] FROM pg_proc, regexp_matches(prosrc, '\n +\(''(\w+)'', ''[A-Z]', 'g') m WHERE oid = 'intake.metrics'::regproc
    ) lines(line) ORDER BY line";

const SECTIONS: &str = "database guard guard.probes[] sources.x sources.x.budget sources.x.auth sources.x.auth.oauth2 sources.x.auth.login sources.x.defaults
    jobs.x jobs.x.children[] jobs.x.partitions jobs.x.request
    jobs.x.reply jobs.x.reply.rules[] jobs.x.paging jobs.x.also[] jobs.x.cases jobs.x.each_case jobs.x.verify jobs.x.corrections jobs.x.audit checks.x relay.x
    relay.x.webhook relay.x.kafka";

/// The keys are learned from the complaint about one that is like none of them.
fn listing(db: &mut Database) -> String {
    let (mut lines, driver) = (vec![db.run(SQL_OBJECTS)], Driver::new(db, ""));
    for subject in ["job", "also", "replace", "run", "windows", "source", "probe", "cases", "check", "sink"] {
        let hint =
            db.error(&format!(r#"SELECT intake._settings('{subject}', '{{"?": 1}}')"#)).hint().unwrap().to_owned();
        lines
            .push(format!("settings {subject}: {}", hint.strip_prefix("Choose from: ").unwrap().trim_end_matches('.')));
    }
    for section in [""].into_iter().chain(SECTIONS.split_whitespace()) {
        let heading =
            section.strip_suffix("[]").map_or(format!("[{section}]"), |list| format!("[[{list}]]")).replace("[]", "");
        driver.write("intake.toml", format!("{heading}\n'?' = 1"));
        let complaint = driver.run(&["status"]).exits(2).says("expected").stderr;
        lines.push(format!(
            "config {}: {}",
            heading,
            complaint.split('`').skip(3).step_by(2).collect::<Vec<_>>().join(", ")
        ));
    }
    let help = driver.run(&["--help"]).exits(0).stdout;
    let commands =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    for command in commands.filter(|command| *command != "help") {
        let help = driver.run(&[command, "-h"]).exits(0).stdout;
        let options = help
            .lines()
            .filter(|line| line.trim_start().starts_with('-'))
            .filter_map(|line| line.trim().split("  ").next());
        let usage = help.lines().find_map(|line| line.strip_prefix("Usage: ")).unwrap();
        lines.push(format!("command {usage}: {}", options.collect::<Vec<_>>().join("; ")));
    }
    lines.extend(help.lines().last().map(String::from));
    lines.join("\n") + "\n"
}

#[test]
fn the_public_api_is_the_one_that_is_listed() {
    let (found, path) = (listing(&mut Database::new("")), project_path("tests/public-api.txt"));
    let actual = project_path("target/public-api.txt");
    std::fs::write(&actual, &found).unwrap();
    assert!(
        std::fs::read_to_string(&path).is_ok_and(|listed| listed == found),
        "compare {} with {}",
        actual.display(),
        path.display()
    );
}
