//! `Link` headers, and where a link leads.

use intake_tests::database::Database;
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;

use super::{run, take_rows};

const BY_LINK: &str = "paging.style = 'link'\nreplace = true";

fn linking(headers: &'static [&'static str]) -> Site {
    Site::new(move |request| match &*request.target {
        "/list" => headers.iter().fold(Reply::json(r#"[{"id": 1}]"#), |reply, header| reply.header("Link", header)),
        target => Reply::json(serde_json::json!([{"id": 2, "v": target}])),
    })
}

#[test]
fn every_valid_spelling_of_a_next_link_is_followed() {
    let mut db = Database::new(items::TABLE);
    for (headers, target) in [
        (&[r#"</p2>; rel="next last""#][..], "/p2"),
        (&["<?page=2>; rel=next"], "/list?page=2"),
        (&[r#"</p?fields=a,b;c>; rel="next""#], "/p?fields=a,b;c"),
        (&[r#"</p1>; title="one, <two>; rel=next"; rel=prev, </p2>; title="a \"b\", c"; rel=next"#], "/p2"),
        (&["</a.js>; rel=preload; crossorigin, </p2>; rel=next; type=text/html"], "/p2"),
        (&["</p1>; rel=first", r#",, </p2> ; REL = "Next" ,"#], "/p2"),
        (&[r#"</p2>; title="다음"; rel=next"#], "/p2"),
        (&["</p1>; rel=prev; rel=next, </c2>; rel=next; anchor=\"#comments\", <../a/./p2#top>; rel=next"], "/a/p2"),
    ] {
        run(&db, &linking(headers), BY_LINK).exits(0);
        assert_eq!(take_rows(&mut db), format!("1|\n2|{target}"), "{headers:?}");
        run(&db, &linking(headers), "").exits(1).says("a next link at header:Link");
    }
}

#[test]
fn a_header_that_cannot_be_read_fails_the_page_that_depends_on_it() {
    let mut db = Database::new(&format!("{} INSERT INTO t VALUES (2)", items::TABLE));
    run(&db, &linking(&["/p2; rel=next"]), BY_LINK).exits(1).says("Link header cannot be read (/p2; rel=next)");
    run(&db, &linking(&["/p2; rel=next"]), "replace = true").exits(1).says("a next link at header:Link");
    assert_eq!(db.number("SELECT count(*) FROM t WHERE id = 2"), 1);
    run(&db, &linking(&["style.css"]), "").exits(0);
}

#[test]
fn a_link_is_relative_to_where_the_redirects_ended() {
    let site = Site::new(|request| match &*request.target {
        "/list" => Reply::new(302, "").header("Location", "/v2/list"),
        "/v2/list" => Reply::json(r#"[{"id": 1}]"#).header("Link", "<more>; rel=next"),
        target => Reply::json(serde_json::json!([{"id": 2, "v": target}])),
    });
    let mut db = Database::new(items::TABLE);
    run(&db, &site, BY_LINK).exits(0);
    assert_eq!(take_rows(&mut db), "1|\n2|/v2/more");
}
