//! `since.order = "newest"`: a source that cannot filter.

use super::*;

const KEYS: &str = "since = { column = 'id', order = 'newest' }
request.query.page = '{page}'
reply = { records = '/items', total = '/total' }
paging = { style = 'page', first = 1 }\n";

fn board(keys: &str, newest: usize) -> Scene<Vec<usize>> {
    Scene::new(items::TABLE, keys, (1..=newest).rev().collect(), |request, ids| {
        let page = ids.iter().copied().skip((request.number("page") - 1) * 10).take(10);
        Reply::json(json!({"items": items::records(page), "total": ids.len()}))
    })
}

#[test]
fn a_list_is_read_down_to_a_page_that_is_wholly_below_the_mark() {
    let mut scene = board(&format!("{KEYS}replace = true"), 95);
    scene.run(0).says("95 inserted");
    scene.site.take_requests();
    scene.set((2..=110).rev().collect()).run(0).says("3 pages").says("15 inserted");
    // The next page may have been asked for ahead.
    assert!(scene.site.take_requests().len() <= 4);
    assert_eq!(scene.rows("t"), 110, "a list that was cut off deletes nothing");
    scene.driver.run(&["run", "--full"]).exits(0).says("1 deleted");
}

#[test]
fn a_page_in_another_order_fails_and_moves_no_mark() {
    let mut scene = board(KEYS, 30);
    scene.run(0);
    scene.set((1..=50).collect()).run(1).says("does not have the newest");
    assert_eq!(scene.db.run("SELECT mark FROM intake.partitions"), "30");
    scene.set((1..=50).rev().collect()).run(0);
    assert_eq!(scene.rows("t"), 50);
    scene.configure(&KEYS.replace("'newest'", "'oldest'")).run(2).says("newest");
}

#[test]
fn it_works_with_pages_ahead_and_with_children() {
    let keys = KEYS.replace("first = 1", "first = 1, ahead = 4")
        + "children = [{ table = 'c', records = '/v', parent = { t_id = 'id' } }]";
    let schema = "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE c (t_id int PRIMARY KEY, n int)";
    let mut scene = Scene::new(schema, &keys, 200, |request, newest: &mut usize| {
        let page = (1..=*newest).rev().skip((request.number("page") - 1) * 10).take(10);
        Reply::json(
            json!({"items": Value::from_iter(page.map(|id| json!({"id": id, "v": [{"n": id}]}))), "total": newest}),
        )
    });
    scene.run(0);
    scene.site.take_requests();
    scene.set(225).run(0);
    assert!(scene.site.requests().len() < 15);
    assert_eq!((scene.rows("t"), scene.rows("c")), (225, 225));
}
