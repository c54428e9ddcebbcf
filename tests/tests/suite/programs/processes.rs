//! A program lives no longer than its run, and runs no faster than its pages are written.

use super::*;

const STUBBORN: &str = "trap '' TERM; sleep 1000 & (sleep 1000 &); stat -c %a \"$1\" \"${1%/*}\" >modes; wait";

#[test]
fn it_ends_with_its_children_and_its_files_however_the_run_does() {
    for signal in ["TERM", "INT", "KILL"] {
        let stage = Stage::new(items::TABLE, "'{state_file}'", "reply.format = 'singer'", STUBBORN);
        let running = stage.driver.start(&["run"]);
        eventually("it has begun", || stage.read("modes") == "600\n700");
        assert!(processes_of(&stage.driver) >= 4 && !stage.is_tidy());
        running.signal(signal);
        assert_eq!(running.finish().code, (signal != "KILL").then_some(75));
        eventually("nothing is left", || processes_of(&stage.driver) == 0 && stage.is_tidy());
    }
}

#[test]
fn a_silent_program_meets_the_timeout_and_a_slow_one_does_not() {
    let keys = "reply.format = 'jsonl'\nrequest.timeout = '2s'";
    let stage =
        Stage::new(items::TABLE, "", keys, r#"for id in 1 2 3 4 5 6; do sleep 0.5; echo "{\"id\": $id}"; done"#);
    stage.run(0).says("6 inserted");
    stage
        .script("echo 'waiting for a lock' >&2; sleep 1000")
        .run(1)
        .says("was silent for 2s")
        .says("waiting for a lock");
    eventually("nothing is left", || processes_of(&stage.driver) == 0);
}

#[test]
fn a_child_that_it_leaves_behind_is_ended_too() {
    let stage = Stage::new(items::TABLE, "", "", r#"sleep 1000 >/dev/null & echo '[{"id": 1}]'"#);
    stage.run(0).says("1 inserted");
    eventually("nothing is left", || processes_of(&stage.driver) == 0);
}

#[test]
fn it_is_held_back_while_the_database_is() {
    for (format, line) in
        [("jsonl", r#"{"id": 1}"#), ("singer", r#"{"type": "RECORD", "stream": "t", "record": {"id": 1}}"#)]
    {
        let script = format!(
            "for megabyte in $(seq 300); do yes '{line}' | head -n {}; echo $megabyte >written; done",
            1_000_000 / line.len()
        );
        let schema = format!("{}{}", items::TABLE, crate::before_insert("t", "PERFORM pg_sleep(3); RAISE 'enough'"));
        let stage = Stage::new(&schema, "", &format!("reply.format = '{format}'"), &script);
        stage.run(1).says("enough");
        assert!(stage.read("written").parse().unwrap_or(0) < 20, "{format}");
    }
}
