//! `since.next`: a mark that only the source can read.

use super::*;
use crate::jobs::access::with_level;
use crate::jobs::{apply, claim, defined, start};
use crate::privacy::{all_shown, all_stored};

const FEED: &str = "since = { next = '/last_seq', start = 's0' }
request.query.since = '{cursor}'
request.retries = 0
reply.records = '/results'
paging = { style = 'cursor', next = '/last_seq', first = '{since}', has_more = '/pending' }
settings.delete_when.deleted = true\n";

#[derive(Default)]
struct Feed {
    changes: Vec<Value>,
    fails_at: Option<usize>,
}

/// Two changes a page.
fn feed(keys: &str, changes: Value) -> Scene<Feed> {
    let feed = Feed { changes: changes.as_array().unwrap().clone(), fails_at: None };
    Scene::new(items::TABLE, keys, feed, |request, feed| {
        let from: usize = request.query("since").map_or(0, |since| since[1..].parse().unwrap());
        let end = feed.changes.len().min(from + 2);
        if feed.fails_at == Some(from) {
            return Reply::new(503, "busy");
        }
        let (results, pending) = (&feed.changes[from..end], feed.changes.len() - end);
        Reply::json(json!({"results": results, "last_seq": format!("s{end}"), "pending": pending}))
    })
}

fn mark(db: &mut Database) -> String {
    db.run("SELECT mark FROM intake.partitions")
}

#[test]
fn a_feed_is_read_from_where_the_last_whole_pass_ended() {
    let mut scene = feed(FEED, items::records(1..=3));
    scene.run(0);
    assert_eq!(targets(&scene.site), ["/list?since=s0", "/list?since=s2"]);
    scene.run(0).says("0 fetched");
    assert_eq!((targets(&scene.site), mark(&mut scene.db)), (vec!["/list?since=s3".into()], "s3".into()));

    let changes = [
        json!({"id": 1, "v": "a"}),
        json!({"id": 1, "v": "b"}),
        json!({"id": 2, "deleted": true}),
        json!({"id": 1, "v": "c"}),
    ];
    scene.state.lock().unwrap().changes.extend(changes);
    scene.state.lock().unwrap().fails_at = Some(5);
    scene.run(1);
    assert_eq!(mark(&mut scene.db), "s3");
    scene.state.lock().unwrap().fails_at = None;
    scene.site.take_requests();
    scene.run(0);
    assert_eq!(targets(&scene.site), ["/list?since=s5"]);
    assert_eq!((scene.db.run("TABLE t ORDER BY id"), mark(&mut scene.db)), ("1|c\n3|item 3".into(), "s7".into()));

    scene.driver.run(&["run", "--full"]).exits(0);
    assert_eq!(targets(&scene.site)[0], "/list?since=s0");
}

#[test]
fn a_mark_is_forgotten_with_its_question_and_its_table() {
    let mut scene = feed(FEED, items::records(1..=2));
    scene.run(0);
    scene.db.run("TRUNCATE t");
    scene.run(0).says("2 inserted");
    scene.add("request.query.filter = 'other'").run(0).says("2 unchanged");
    scene.run(0).says("0 fetched");
}

#[test]
fn a_place_that_holds_no_mark_is_reported() {
    let mut scene = feed(&FEED.replace("{ next = '/last_seq'", "{ next = '/lastSeq'"), items::records(1..=2));
    scene.run(1).says("since.next has never found anything");
    scene.configure(&FEED.replace("{ next = '/last_seq'", "{ next = 'last_seq'")).run(2).says(r#"write "/last_seq""#);
    scene.configure(&FEED.replace("start = 's0'", "strat = 's0'")).run(2).says("start");
    scene.configure(&FEED.replace("start = 's0'", "column = 'id'")).run(2).says("column");
}

#[test]
fn preview_suggests_a_feed() {
    let mut scene = feed("", items::records(1..=5));
    let shown = scene.driver.run(&["--json", "preview"]).exits(0).json();
    let lines = shown[0]["suggested"].as_array().unwrap().iter().map(|line| format!("{}\n", line.as_str().unwrap()));
    // This feed's marks begin with a letter.
    scene.configure(&String::from_iter(lines).replace("start = \"0\"", "start = \"s0\"")).run(0).says("5 inserted");
    scene.run(0).says("0 fetched");
}

const DELTA: &str = "since.next = '/@odata.deltaLink'
request.query.top = 2
request.auth.bearer = '${TOKEN}'
reply.records = '/value'
paging = { style = 'link', next = '/@odata.nextLink' }\n";
const TOKEN: &str = "Hx7Lk2Vw9Xc4Bn6Mh1Rt8Yp3";

struct Directory {
    ids: Vec<usize>,
    has_expired: bool,
    /// Where its delta link leads, if not to itself.
    elsewhere: Option<String>,
}

fn directory(keys: &str) -> Scene<Directory> {
    let state = Directory { ids: vec![1, 2, 3], has_expired: false, elsewhere: None };
    let scene = Scene::new(items::TABLE, keys, state, |request, state| {
        let home = state.elsewhere.clone().unwrap_or(own_url(request));
        let delta = format!("{home}/list?delta=private-ticket&echo={TOKEN}");
        Reply::json(match (request.query("delta"), request.query("skip")) {
            (Some(_), _) if state.has_expired => return Reply::new(410, "resync required"),
            (Some(_), _) => json!({"value": [{"id": 1, "v": "changed"}], "@odata.deltaLink": delta}),
            (_, None) => json!({"value": items::records([state.ids[0]]), "@odata.nextLink": "/list?skip=1"}),
            _ => json!({"value": items::records(state.ids[1..].to_vec()), "@odata.deltaLink": delta}),
        })
    });
    Scene { driver: scene.driver.env("TOKEN", TOKEN), ..scene }
}

#[test]
fn a_delta_link_is_asked_as_it_is_and_its_end_brings_a_full_pass() {
    let mut scene = directory(&format!("{DELTA}replace = true"));
    scene.run(0).says("3 inserted");
    scene.site.take_requests();
    scene.state.lock().unwrap().ids = vec![1, 2];
    scene.run(0).says("1 updated");
    assert_eq!((targets(&scene.site), scene.rows("t")), (vec![format!("/list?delta=private-ticket&echo={TOKEN}")], 3));

    scene.state.lock().unwrap().has_expired = true;
    scene.run(0).says("1 deleted");
    assert_eq!(targets(&scene.site)[1], "/list?top=2");

    assert!(!all_stored(&mut scene.db).contains(TOKEN) && mark(&mut scene.db).contains("private-ticket"));
    let reader = with_level(&mut scene.db, "other", "reader").0;
    scene.db.run(&format!("GRANT SELECT ON t TO {reader}; SET ROLE {reader}"));
    assert!(!all_shown(&mut scene.db).contains("private-ticket"));
}

#[test]
fn a_delta_link_to_another_origin_gets_no_credentials() {
    let (scene, other) = (directory(DELTA), crate::sources::saying(json!({"value": []})));
    scene.state.lock().unwrap().elsewhere = Some(other.url.clone());
    scene.run(0);
    scene.driver.run(&["run"]);
    assert!(other.requests().iter().all(|request| request.header("Authorization").is_none()));
    assert_eq!(scene.site.requests().len(), 2);
}

#[test]
fn preview_suggests_delta_links_sync_tokens_and_bookmarks() {
    let suggested = |body: Value| {
        let site = Site::new(move |request| match request.query("bookmark") {
            Some(_) => Reply::json(json!({"items": []})),
            None => Reply::json(&body),
        });
        crate::sources::bare(&site, "").1.run(&["preview"]).exits(0)
    };
    let items = items::records(1..=2);
    suggested(json!({"items": items, "@odata.deltaLink": "http://127.0.0.1:1/d"}))
        .says(r#"since.next = "/@odata.deltaLink""#);
    suggested(json!({"items": items, "nextSyncToken": "abc"})).says(r#"request.query.syncToken = "{since}""#);
    suggested(json!({"items": items, "bookmark": "g1AAAA"})).says(r#"request.query.bookmark = "{cursor}""#);
    let estimated =
        suggested(json!({"items": items, "estimatedTotalHits": 2})).says(r#"paging.ignore = ["/estimatedTotalHits"]"#);
    assert!(!estimated.output().contains("\n  reply.total"));
}

#[test]
fn a_collector_in_sql_gives_a_mark_and_gets_it_back() {
    let mut db = defined(r#"{"since": {"next": true, "start": 0}}"#);
    for (expected, given) in [("0", "'a'"), ("a", "NULL"), ("a", "'b'"), ("b", "'c'")] {
        let run = start(&mut db);
        let claimed = db.run(&format!("SELECT token, variables ->> 'since' FROM intake.claim_partition({run})"));
        let (token, since) = claimed.split_once('|').unwrap();
        assert_eq!(since, expected);
        apply(&mut db, token, r#"[{"id": 1}]"#, &format!(", last => true, mark => {given}"));
        db.run(&format!("SELECT intake.finish_run({run})"));
    }
    let mut db = defined("{}");
    let run = start(&mut db);
    let token = claim(&mut db, run);
    db.refuses(&format!("SELECT intake.apply_page('{token}', '[]', mark => 'a')"), "22023", "takes no mark");
}

#[test]
fn changes_that_share_a_page_end_as_if_each_had_its_own() {
    let schema =
        "CREATE TABLE t (id int PRIMARY KEY, v text, w text); CREATE TABLE c (t_id int, n int, PRIMARY KEY (t_id, n))";
    let keys = "since.next = '/n'\nrequest.query.since = '{since}'\nreply.records = '/r'
        children = [{ table = 'c', records = '/l', parent = { t_id = 'id' } }]";
    let changes = json!([{"id": 1, "v": "a", "l": [{"n": 1}]}, {"id": 2, "v": "x"}, {"id": 1, "w": "b"}, {"id": 2, "v": null}, {"id": 1, "w": "c"}]);
    let mut scene = saying(schema, keys, json!({"r": changes, "n": "5"}));
    scene.run(0);
    assert_eq!([scene.db.run("TABLE t ORDER BY id"), scene.db.run("TABLE c")], ["1|a|c\n2||", "1|1"]);
    scene.set(json!({"r": null, "n": "50"})).run(0);
    assert_eq!(mark(&mut scene.db), "5");
    scene.add("replace = true\nsince.start = 100").run(2).says("before since.start");
}

const FAMILY: &str = "CREATE TABLE t (id int PRIMARY KEY, v text, w int, city text);
    CREATE TABLE c (t_id int, n int, PRIMARY KEY (t_id, n))";
const OF_FAMILY: &str = "since.next = '/n'\nrequest.query.since = '{since}'\nreply.records = '/r'
    settings.delete_when.deleted = true\ncolumns.city = '/address/city'
    children = [{ table = 'c', records = '/l', parent = { t_id = 'id' } }]\n";

fn family(db: &mut Database) -> [String; 2] {
    [db.run("TABLE t ORDER BY id"), db.run("TABLE c ORDER BY 1, 2")]
}

#[test]
fn any_changes_end_the_same_wherever_the_pages_are_cut() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut change = |at: i32| match (random.u8(..12), random.u8(..6)) {
        (id, 0) => json!({"id": id, "deleted": true}),
        (id, 1) => json!({"id": id, "v": at.to_string(), "address": {"zip": at}}),
        (id, 2) => json!({"id": id, "w": at, "l": null}),
        (id, 3) => json!({"id": id, "address": {"city": at.to_string()}}),
        (id, 4) => json!({"id": id, "l": [{"n": at}]}),
        (id, _) => json!({"id": id, "v": null}),
    };
    let changes = Vec::from_iter((0..72).map(&mut change));
    let ends = [1, 24, 72].map(|size| {
        let keys = format!("{OF_FAMILY}settings.on_missing_field = 'ignore'\npaging.ignore = ['/l']");
        let mut scene = saying(FAMILY, &keys, json!(null));
        for (mark, page) in changes.chunks(size).enumerate() {
            scene.set(json!({"r": page, "n": mark.to_string()})).run(0);
        }
        family(&mut scene.db)
    });
    assert!(ends[0].iter().all(|rows| rows.lines().count() > 2), "{ends:?}");
    assert_eq!([&ends[1], &ends[2]], [&ends[0]; 2]);
}

#[test]
fn a_rejected_change_keeps_what_no_later_one_has_given() {
    let whole = json!({"id": 1, "v": "a", "w": 1, "l": [{"n": 1}]});
    let bad = json!({"id": 1, "v": "b", "w": "many", "address": {"city": "Ulm"}, "l": [{"n": 2}]});
    let later = [json!({"id": 1, "v": "c"}), json!({"id": 1, "w": 3, "l": [{"n": 3}]})];
    for pages in
        [vec![json!([whole, bad, later[0], later[1]])], vec![json!([whole, bad]), json!([later[0]]), json!([later[1]])]]
    {
        let mut scene = saying(FAMILY, &format!("{OF_FAMILY}settings.on_bad_record = 'reject'"), json!(null));
        for (mark, page) in pages.iter().enumerate() {
            scene.set(json!({"r": page, "n": mark.to_string()})).driver.run(&["run"]);
        }
        assert_eq!(family(&mut scene.db), ["1|c|3|", "1|3"]);
        assert_eq!(scene.db.run("SELECT retried, written FROM intake.retry_rejects('t')"), "1|1");
        assert_eq!(family(&mut scene.db), ["1|c|3|Ulm", "1|3"]);

        let closing = [json!({"id": 1, "w": 4}), json!({"id": 2, "deleted": true})];
        scene.set(json!({"r": [{"id": 1, "w": "x"}, {"id": 2, "w": "x"}], "n": "8"})).driver.run(&["run"]);
        scene.set(json!({"r": closing, "n": "9"})).driver.run(&["run"]);
        assert_eq!(scene.db.run("SELECT retried FROM intake.retry_rejects('t')"), "0");
    }
}

#[test]
fn equal_events_of_a_feed_are_each_stored_once() {
    // Each has something more, or equal pages would be taken for a repeat.
    let mut number = 0..;
    let mut events = |values: &[i32]| Vec::from_iter(values.iter().map(|v| json!({"v": v, "seq": number.next()})));
    let mut scene = feed(
        &format!("{FEED}columns.digest = '$digest'").replace("settings.delete_when.deleted = true", ""),
        json!(events(&[1, 1, 2])),
    );
    scene.db.run("DROP TABLE t; CREATE TABLE t (digest uuid PRIMARY KEY, v int)");
    scene.run(0).says("3 inserted");
    scene.state.lock().unwrap().changes.extend(events(&[1, 2, 2, 1, 1]));
    scene.state.lock().unwrap().fails_at = Some(7);
    scene.run(1).says("4 inserted");
    // The pass loses its place, and so reads from the mark again.
    scene.db.run("UPDATE intake._partition SET checkpoint = NULL");
    scene.state.lock().unwrap().fails_at = None;
    scene.run(0).says("1 inserted, 0 updated, 4 unchanged");
    scene.state.lock().unwrap().changes.extend(events(&[1]));
    scene.run(0).says("1 inserted");
    scene.driver.run(&["run", "--full"]).exits(0).says("0 inserted");
    assert_eq!(scene.db.run("SELECT v, count(*) FROM t GROUP BY v ORDER BY v"), "1|6\n2|3");
    assert_eq!(scene.rows("intake._listing"), 0);
}

#[test]
fn what_a_constraint_refuses_costs_no_other_change() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v text, w int CHECK (w >= 0), city text);
        CREATE TABLE c (t_id int, n int, PRIMARY KEY (t_id, n)); CREATE TABLE user_of (t_id int REFERENCES t);
        INSERT INTO t (id) VALUES (2), (3); INSERT INTO user_of VALUES (2), (3)";
    let changes = json!([
        {"id": 1, "v": "a", "l": []}, {"id": 1, "w": -1}, {"id": 1, "address": {"city": "Ulm"}},
        {"id": 2, "v": "a"}, {"id": 2, "deleted": true}, {"id": 2, "w": 2},
        {"id": 3, "v": "gone", "deleted": true}, {"id": 3, "w": 3},
    ]);
    let mut scene =
        saying(schema, &format!("{OF_FAMILY}settings.on_bad_record = 'reject'"), json!({"r": changes, "n": "1"}));
    scene.driver.run(&["run"]);
    scene.db.run("DELETE FROM user_of; SELECT intake.retry_rejects('t')");
    assert_eq!(family(&mut scene.db)[0], "1|a||Ulm\n2|a|2|\n3||3|");
}

#[test]
fn a_feed_with_deletions_needs_a_key() {
    let mut scene = feed(&format!("{FEED}columns.digest = '$digest'"), json!([{"v": 1}]));
    scene.db.run("DROP TABLE t; CREATE TABLE t (digest uuid PRIMARY KEY, v int)");
    scene.run(1).says("a deletion cannot say which");
}
