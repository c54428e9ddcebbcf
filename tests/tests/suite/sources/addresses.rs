//! Where a request goes: slashes in its path, and redirects.

use intake_tests::http::Reply;
use intake_tests::sites::items;

use crate::scene::{Scene, advice};

#[test]
fn a_post_is_repeated_at_its_new_address_unless_the_job_says_that_it_leads_to_a_result() {
    for status in [301, 302] {
        let mut scene =
            Scene::new(items::TABLE, "request.body.state = 'open'", true, move |request, takes_posts| {
                match (request.path(), &*request.method) {
                    ("/list", _) => Reply::new(status, "").header("Location", "/search/"),
                    (_, "GET") => Reply::json(items::records(0..9)),
                    _ if *takes_posts && request.json()["state"] == "open" => Reply::json(items::records([1])),
                    _ => Reply::new(405, ""),
                }
            });
        scene.run(0).says("1 inserted");
        let failed = scene.set(false).run(1);
        scene.add(&advice(&failed, "request.redirect_to_get")).run(0).says("8 inserted");
    }
}

#[test]
fn validators_go_only_to_the_url_that_gave_them() {
    for (name, asking) in [("ETag", "If-None-Match"), ("Last-Modified", "If-Modified-Since")] {
        let value = if name == "ETag" { "\"1\"" } else { "Mon, 02 Mar 2026 09:00:00 GMT" };
        let mut scene =
            Scene::new(items::TABLE, "reply.format = 'csv'", 1, move |request, latest| match request.path() {
                "/list" => Reply::new(302, "").header("Location", &format!("/{latest}")),
                _ if request.header(asking) == Some(value) => Reply::new(304, ""),
                path => Reply::new(200, format!("id,v\n{},a\n", &path[1..])).header(name, value),
            });
        for (latest, rows) in [(1, 1), (1, 1), (2, 2)] {
            scene.set(latest).run(0);
            assert_eq!(scene.rows("t"), rows);
        }
        let asked = scene.site.requests().into_iter().filter(|request| request.header(asking).is_some());
        assert_eq!(Vec::from_iter(asked.map(|request| request.target)), ["/1"]);
    }
}

#[test]
fn a_slash_is_kept_where_the_job_says_so_and_a_404_for_an_escaped_one_names_that() {
    let mut scene = Scene::new(items::TABLE, "", "/repos/acme/shop/issues", |request, known| {
        if request.path() == *known { Reply::json(items::records([1])) } else { Reply::new(404, "") }
    });
    let run = |scene: &Scene<&'static str>, url: &str, more: &str, code| {
        let source = format!("sources.s.url = '{}/repos/'", scene.site.url);
        let job = format!("[jobs.t]\nsource = 's'\ntable = 't'\nrequest.url = '{url}'\n{more}");
        scene.driver.write("intake.toml", format!("{source}\n{job}"));
        scene.run(code)
    };
    let (shop, empty) = ("partitions = ['acme/shop']\n", "reply.rules = [{ status = 404, then = 'empty' }]\n");
    run(&scene, "./{partition}/issues", shop, 1).says("write {+partition}");
    let failed = run(&scene, "./{partition}/issues", &[shop, empty].concat(), 1).says("write {+partition}");
    run(&scene, "./{partition}/issues", &[shop, empty, &advice(&failed, "paging.ignore")].concat(), 0);
    run(&scene, "{+partition}/issues", shop, 0).says("1 inserted");
    run(&scene, "{+partition}", &format!("partitions = ['{}/repos/acme/shop/issues']", scene.site.url), 0)
        .says("1 unchanged");
    run(&scene, "{+partition}", "partitions = ['http://127.0.0.1:1/']", 1).says("would lead away from");
    run(&scene, "{+partition}", "partitions = ['a/../../admin']", 1).says("cannot be part of a URL's path");
    // A source that wants it escaped may still lack one of the partitions.
    scene.set("/repos/acme%2Fshop/issues");
    run(&scene, "./{partition}/issues", &["partitions = ['acme/gone', 'acme/shop']\n", empty].concat(), 0);
}
