use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};
use serde_json::json;

use super::{bare, bare_job};

const ODD: &str = "a/b?c&d=\"e\" 서울%'; --";

#[test]
fn a_value_stays_text_in_every_place() {
    let site = Site::new(|_| Reply::json(r#"[{"id": 1}]"#));
    let common = format!(
        "partitions = [{}]\ncolumns.v = {{ value = 'in {{partition}}' }}\npaging = {{ style = 'none', size = 5 }}\n",
        json!(ODD)
    );
    let run = |extra: &str| {
        let mut db = Database::new(intake_tests::sites::items::TABLE);
        Driver::new(&db, &bare_job(&site, &(common.clone() + extra)).replace("/list", "/{partition}/list"))
            .run(&["run"])
            .exits(0);
        assert_eq!(db.run("SELECT v FROM t"), format!("in {ODD}"));
        site.take_requests().remove(0)
    };

    let get = run(
        "request.query = { q = '{partition}', tags = ['x', 2], after = '{cursor}' }\nrequest.headers.X-Court = '{partition}'",
    );
    assert_eq!((&*get.method, get.path().split('/').count()), ("GET", 3));
    assert_eq!((get.query("q").unwrap(), get.query("after"), get.header("X-Court")), (ODD.into(), None, Some(ODD)));
    assert!(get.target.ends_with("&tags=x&tags=2"));

    let post = run(
        "request.body = { filter = { court = '{partition}', open = true }, size = '{size}', label = 'of {size}', after = '{cursor}' }",
    );
    assert_eq!((&*post.method, post.header("Content-Type")), ("POST", Some("application/json")));
    assert_eq!(post.json(), json!({"filter": {"court": ODD, "open": true}, "size": 5, "label": "of 5"}));

    assert_eq!(run(r#"request.body = '{"q": "{partition}", "none": null}'"#).json(), json!({"q": ODD, "none": null}));
    let form = run("request.form = { q = '{partition}', size = '{size}' }");
    assert_eq!((&*form.method, form.form("q").unwrap(), form.form("size").unwrap()), ("POST", ODD.into(), "5".into()));
}

#[test]
fn a_value_that_cannot_stay_text_is_not_sent() {
    let site = Site::new(|_| Reply::json("[]"));
    let (_db, driver) = bare(&site, "partitions = [\"a\\r\\nX-Other: b\"]\nrequest.headers.X-Court = '{partition}'");
    driver.run(&["run"]).exits(1).says("control character");
    driver.write("intake.toml", bare_job(&site, "partitions = ['..']").replace("/list", "/a/{partition}/list"));
    driver.run(&["run"]).exits(1).says("cannot be part of a URL's path");
    assert!(site.requests().is_empty());
}

#[test]
fn a_proxy_carries_the_request_with_its_own_password() {
    let (origin, proxy) = (Site::new(|_| Reply::json("[]")), Site::new(|_| Reply::json(r#"[{"id": 1}]"#)));
    let config = format!("source = 's'\n[sources.s]\nproxy = 'http://me:${{PROXY_PASSWORD}}@127.0.0.1:{}'", proxy.port);
    bare(&origin, &config).1.env("PROXY_PASSWORD", "p@ss/word").run(&["run"]).exits(0).says("1 inserted");
    let carried = proxy.requests().remove(0);
    assert_eq!(
        (carried.header("Proxy-Authorization"), &carried.target),
        (Some("Basic bWU6cEBzcy93b3Jk"), &format!("{}/list", origin.url))
    );
    assert!(origin.requests().is_empty());
}
