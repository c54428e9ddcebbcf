use std::process::Command;

use intake_tests::cluster::succeed;
use intake_tests::driver::project_path;

use super::*;
use crate::jobs::access::with_level;

#[test]
fn promtool_accepts_them_and_what_is_not_known_has_no_sample() {
    let mut db = defined("{}");
    crate::jobs::run_through(&mut db);
    audit(&mut db, "outdated", []);
    db.run("SELECT intake.report('j', p, 'timeout') FROM unnest('{never,outdated,lost}'::text[]) p");
    audit(&mut db, "lost", 1..=4);
    ping(&mut db, "a \"b\"\n\\학교", "timeout");
    let metrics = with_level(&mut db, "reader", "reader").1.run("SELECT intake.metrics()");
    let samples = |name: &str| metrics.lines().filter_map(|line| line.strip_prefix(name)).collect::<Vec<_>>();
    assert_eq!(samples("intake_audit_missing"), [r#"{job_name="j",partition="lost"} 4"#]);
    assert!(samples("intake_open_failures").contains(&r#"{impact="unknown",job_name="j"} 2"#));
    assert!(samples("intake_site_status").contains(&r#"{site="a \"b\"\n\\학교",status="unconfirmed"} 1"#));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &metrics).unwrap();
    succeed(Command::new("promtool").args(["check", "metrics"]).stdin(file.reopen().unwrap()));
}

#[test]
fn the_example_rules_are_valid_and_use_metrics_that_exist() {
    let (rules, mut db) = (project_path("examples/prometheus/alerts.yml"), Database::new(""));
    succeed(Command::new("promtool").args(["check", "rules"]).arg(&rules));
    let (known, rules) =
        (db.run("SELECT prosrc FROM pg_proc WHERE proname = '_metrics'"), std::fs::read_to_string(rules).unwrap());
    let used: Vec<_> = rules.split([' ', '{', '\n']).filter_map(|word| word.strip_prefix("intake_")).collect();
    assert!(used.len() > 5 && used.iter().all(|name| known.contains(&format!("('{name}',"))), "{used:?}");
}
