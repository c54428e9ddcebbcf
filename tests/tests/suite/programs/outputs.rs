//! A program's output as a reply.

use super::*;

#[test]
fn its_output_may_have_any_format_and_be_packed() {
    for (keys, text) in [
        ("reply.records = '/r'", r#"{"r": [{"id": 1}, {"id": 2}]}"#),
        ("reply.format = 'jsonl'", "{\"id\": 1}\r\n\r\n{\"id\": 2}"),
        ("reply.format = 'csv'", "\u{feff}Items;\n\nID;V\n1;\"a\nb\"\n2;c"),
        ("reply = { format = 'xml', records = '/r/i' }", "<r><i><id>1</id></i><i><id>2</id></i></r>"),
    ] {
        let mut stage = Stage::new(items::TABLE, "", keys, "cat said");
        stage.driver.write("said", text);
        stage.driver.run(&["preview"]).exits(0).says("would insert 2");
        stage.run(0).says("2 inserted");
        stage.script("gzip <said").run(0).says("2 unchanged");
        assert_eq!(stage.ids("t"), "1 2");
    }
}

#[test]
fn a_list_is_whole_only_if_the_program_exits_with_0() {
    let mut stage =
        Stage::new(items::TABLE, "", "reply.format = 'csv'\nreplace = true", r"printf 'id,v\n1,a\n2,a\n3,a\n'");
    stage.run(0);
    for ending in ["exit 3", "kill -KILL $$"] {
        stage.script(&format!(r"printf 'id,v\n1,b\n2,hal'; echo 'the disk is full' >&2; {ending}"));
        stage.run(1).says("sh ended with").says("the disk is full");
        stage.run(1);
        assert_eq!(stage.db.run("TABLE t ORDER BY id"), "1|b\n2|a\n3|a");
    }
    assert_eq!(stage.db.run("SELECT DISTINCT kind FROM intake.failures"), "program");
    stage.script("true").driver.run(&["run"]);
    stage.driver.run(&["run"]);
    assert_eq!(stage.ids("t"), "1 2 3", "no output is no list");

    stage.script(r"printf 'id,v\n1,b\n2,half'").run(0);
    stage.run(0);
    assert_eq!(stage.db.run("TABLE t ORDER BY id"), "1|b\n2|half");
}

#[test]
fn a_value_is_one_argument_and_never_an_option_or_a_program() {
    let names = ["a b", "$(touch hurt); 'x' \"y\" *", "한 줄\n두 줄"];
    let keys = format!("partitions = {}\nreply.format = 'jsonl'\ncolumns.v.value = '{{partition}}'", json!(names));
    let script = r#"[ $# = 1 ] && printf %s "$1" >>got && echo "{\"id\": $(wc -c <got)}""#;
    let stage = Stage::new(items::TABLE, "'{partition}'", &keys, script);
    stage.run(0).says("3 inserted");
    assert_eq!((stage.read("got"), stage.driver.path("hurt").exists()), (names.concat(), false));
    stage.configure("'{partition}'", "partitions = ['--delete']").run(1).says("would be taken for an option");

    for (command, words) in [
        ("['{partition}']", "only this file can name a program"),
        ("['bash', '-ec', 'cat {partition}']", "a shell would run"),
        ("[]", "needs a program"),
        ("'cat file'", "command"),
        ("['cat']\nrequest.url = 'http://127.0.0.1:1'", "only one"),
        ("['cat', '{state_file}']", "reply.format"),
    ] {
        stage
            .driver
            .write("intake.toml", format!("[jobs.t]\ntable = 't'\npartitions = ['a']\nrequest.command = {command}"));
        stage.run(2).says(words);
    }
    stage.driver.write("intake.toml", "[jobs.t]\ntable = 't'\nrequest.command = ['no-such-tap']");
    stage.driver.run(&["validate"]).exits(1).says("there is no program no-such-tap");
    stage.run(1).says("cannot start no-such-tap");
}

#[test]
fn its_stderr_and_its_records_are_masked() {
    const SECRET: &str = "Zq7Lk2Vw9Xc4Bn6Mh1Rt8Yp3";
    let script = r#"echo "{\"id\": 1, \"v\": \"$2\"}"; yes 'a line of its log' | head -n 50000 >&2; echo "refused $2" >&2; exit 1"#;
    let stage = Stage::new(items::TABLE, "'--token', '${API_TOKEN}'", "reply.format = 'jsonl'", script);
    let Stage { mut db, driver } = stage;
    let finished = driver.env("API_TOKEN", SECRET).run(&["-vv", "run"]).exits(1).says("refused ${API_TOKEN}");
    assert!(![finished.output(), crate::privacy::all_stored(&mut db), db.run("TABLE t")].concat().contains(SECRET));
    assert_eq!(db.run("SELECT id FROM t"), "1");
}

#[test]
fn it_is_paged_and_follows_a_mark_as_a_request_does() {
    let script = r#"echo "$*" >>asked; if [ "$1" -le 2 ]; then echo "[{\"id\": $1}]"; else echo '[]'; fi"#;
    let stage = Stage::new(
        items::TABLE,
        "'{page}', '--after={since}'",
        "since = 'id'\npaging = { style = 'page', first = 1 }",
        script,
    );
    stage.run(0).says("2 inserted");
    stage.run(0);
    assert_eq!(stage.read("asked").replace('\n', ", "), "1, 2, 3, 1 --after=1, 2 --after=1, 3 --after=1");
}

#[test]
fn a_line_or_a_reply_that_never_ends_is_refused() {
    for (format, script) in
        [("json", "yes"), ("jsonl", "cat /dev/zero"), ("csv", "echo id,v; cat /dev/zero"), ("singer", "cat /dev/zero")]
    {
        Stage::new(items::TABLE, "", &format!("reply = {{ format = '{format}', max_size = '1 MiB' }}"), script)
            .run(1)
            .says("max_size");
    }
}

#[test]
fn an_option_with_a_credentials_name_is_masked() {
    let arguments = "'--api-key=Zx9kQ2mP7vL4', '--password', 'hunter2hunter2', '--shop', 'north'";
    let mut stage = Stage::new(items::TABLE, arguments, "", r#"echo "bad call: $*" >&2; exit 1"#);
    let said = stage.run(1).says("--shop north").output() + &crate::privacy::all_stored(&mut stage.db);
    assert!(!said.contains("Zx9kQ2mP7vL4") && !said.contains("hunter2"), "{said}");
}
