//! Rows as arrays, and the first and last places of a page.

use intake_tests::database::Database;
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;
use serde_json::json;

use super::{run, saying, take_rows};

#[test]
fn rows_take_their_names_from_a_place_the_first_row_or_the_job() {
    let mut db = Database::new(items::TABLE);
    for (body, names) in [
        (json!({"rows": [["ID", "V"], [1, "a"], [], ["", null], [2]]}), "'first'"),
        (json!({"columns": [{"name": "id"}, {"name": "v"}], "rows": [[1, "a"], [2, null]]}), "'/columns/*/name'"),
        (json!({"rows": [[1, "a"], [2, null]]}), "['id', 'v']"),
    ] {
        run(&db, &saying(body), &format!("reply = {{ records = '/rows', names = {names} }}")).exits(0);
        assert_eq!(take_rows(&mut db), "1|a\n2|");
    }
    for (body, words) in [
        (json!({"names": ["id"], "rows": [[1, "a"]]}), "row 1 has 2 values, and reply.names has 1"),
        (json!({"rows": [[1]]}), "reply.names has 0"),
        (json!({"names": [{"name": "id"}], "rows": [[1]]}), "the names are objects"),
        (json!({"names": ["id"], "rows": [{"id": 1}]}), "a row is not an array"),
    ] {
        run(&db, &saying(body), "reply = { records = '/rows', names = '/names' }").exits(1).says(words);
    }
}

#[test]
fn a_cursor_may_have_a_first_value_and_a_range_its_last() {
    let db = Database::new(items::TABLE);
    let site = Site::new(|request| match &*request.query("mark").unwrap() {
        "*" => Reply::json(json!({"items": items::records([1]), "next": "b"})),
        _ => Reply::json(json!({"items": items::records([2])})),
    });
    let keys = "reply.records = '/items'\nrequest.query.mark = '{cursor}'\npaging = { style = 'cursor', next = '/next', first = '*' }";
    run(&db, &site, keys).exits(0).says("2 inserted");

    let site = Site::new(|request| Reply::json(items::records(request.number("from")..=request.number("to").min(7))));
    let keys = "request.query = { from = '{offset}', to = '{offset_last}' }\npaging = { style = 'offset', first = 1, size = 5 }";
    run(&db, &site, keys).exits(0).says("7 fetched");
    assert_eq!(site.take_numbers("to"), [5, 10, 12]);
    run(&db, &site, &keys.replace(", size = 5", "")).exits(2).says("paging.size is missing");
}
