//! tests/public-api.txt lists what programs may rely on. `api_growth` says how it may change.

use super::*;
use crate::jobs::access::with_level;

const SQL_OBJECTS: &str = r"
    SELECT line FROM (
        SELECT format('%s %s: %s', CASE relkind WHEN 'v' THEN 'view' ELSE 'type' END, relname, string_agg(attname || ' ' || format_type(atttypid, NULL), ', ' ORDER BY attnum))
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 WHERE relnamespace = 'intake'::regnamespace AND relname NOT LIKE '\_%' GROUP BY relkind, relname
        UNION ALL
        SELECT 'metric intake_' || m[1] FROM pg_proc, regexp_matches(prosrc, '\n +\(''(\w+)'', ''[A-Z]', 'g') m WHERE oid = 'intake._metrics'::regproc
    ) lines(line) ORDER BY line";

const SECTIONS: &str = "database serve guard guard.probes[] sources.x sources.x.budget sources.x.auth sources.x.auth.oauth2 sources.x.auth.login sources.x.defaults
    jobs.x jobs.x.children[] jobs.x.partitions jobs.x.request
    jobs.x.reply jobs.x.reply.rules[] jobs.x.paging jobs.x.also[] jobs.x.before[] jobs.x.cases jobs.x.each_case jobs.x.verify jobs.x.corrections jobs.x.audit checks.x relay.x
    relay.x.webhook relay.x.kafka";

/// Each public function, with the levels that it lets in when it is called.
pub fn functions(db: &mut Database) -> Vec<String> {
    const FUNCTIONS: &str = r"
        SELECT format('function %s(%s) -> %s', proname, pg_get_function_arguments(oid), coalesce(pg_get_function_result(oid), 'procedure')),
            format('%s intake.%I(%s)', CASE prokind WHEN 'p' THEN 'CALL' ELSE 'SELECT' END, proname, (
                SELECT string_agg(CASE WHEN t::regtype::text ~ '\[|json' THEN quote_literal('{}') WHEN t = 'text'::regtype THEN quote_literal('x')
                    WHEN t = 'timestamptz'::regtype THEN 'now()' WHEN t::regtype::text ~ 'date|timestamp' THEN 'current_date' ELSE quote_literal('1') END
                    || '::' || t::regtype, ', ') FROM unnest(proargtypes) t))
        FROM pg_proc WHERE pronamespace = 'intake'::regnamespace AND proname NOT LIKE '\_%' ORDER BY 1";
    let mut callers = ["reader", "emitter", "operator"].map(|level| (level, with_level(db, level, level).1));
    let describe = |line: &str| {
        let [function, call] = line.split('|').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let is_let_in = |(level, session): &mut (&'static str, Session)| {
            let error = session.attempt(&format!("BEGIN; {call}")).err();
            session.run("ROLLBACK");
            let is_refused = error.is_some_and(|it| it.message().starts_with("permission denied for"));
            (!is_refused).then_some(*level)
        };
        let levels = Vec::from_iter(callers.iter_mut().filter_map(is_let_in)).join(" ");
        format!("{function}: {}", if levels.is_empty() { "superuser" } else { &levels })
    };
    db.run(FUNCTIONS).lines().map(describe).collect()
}

/// The keys are learned from the complaint about one that is like none of them.
fn listing(db: &mut Database) -> String {
    let (mut lines, driver) = (functions(db), Driver::new(db, ""));
    lines.push(db.run(SQL_OBJECTS));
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
        let before_advice = complaint.split(" (a setting goes under").next().unwrap();
        let keys = Vec::from_iter(before_advice.split('`').skip(3).step_by(2));
        lines.push(format!("config {heading}: {}", keys.join(", ")));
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
