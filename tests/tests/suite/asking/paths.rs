//! Places that are JSONPath.

use super::*;

fn features(keys: &str) -> Scene<()> {
    Scene::new(items::TABLE, keys, (), |request, ()| {
        let from = request.query("from").map_or(0, |from| from.parse().unwrap());
        let mut links = vec![json!({"rel": "self", "href": format!("{}/list?from={from}", own_url(request))})];
        links.extend(
            (from < 4).then(|| json!({"rel": "next", "href": format!("{}/list?from={}", own_url(request), from + 2)})),
        );
        Reply::json(json!({"features": items::records(from + 1..=from + 2), "links": links}))
    })
}

#[test]
fn a_link_is_found_by_its_relation_as_preview_suggests() {
    const NEXT: &str = r#"paging.next = "$.links[?@.rel=='next'].href""#;
    let mut scene = features("reply.records = '/features'");
    scene.driver.run(&["preview"]).exits(0).says(NEXT);
    scene.add(NEXT).add("paging.style = 'link'").run(0).says("6 inserted");
    scene.configure(&scene.keys.replace("'next']", "'nxet']")).run(1);
    scene.configure(&scene.keys.replace("'nxet']", "'next'")).run(2).says("is no valid JSONPath");
}

#[test]
fn a_path_chooses_records_and_values_and_leaves_them_as_they_were_spelled() {
    let body = r#"{"rows": [
        {"kind": "person", "id": 1, "phones": [{"k": "work", "n": 1}, {"k": "home", "n": 12345678901234567890.10}]},
        {"kind": "robot", "id": 2},
        {"kind": "person", "id": 3, "phones": []},
        {"kind": "person", "id": 4, "phones": [{"k": "fax"}]}]}"#;
    let keys = r#"reply.records = "$.rows[?@.kind=='person']"
        columns.v = "$.phones[?@.k=='home'].n"
        settings.skip_when = { "$.phones[*].k" = "fax" }"#;
    let mut scene = Scene::new(items::TABLE, keys, body, |_, body| Reply::json(body));
    scene.run(0);
    assert_eq!(scene.db.run("TABLE t ORDER BY id"), "1|12345678901234567890.10\n3|");
    scene.set(r#"{"rows": [{"kind": "robot", "id": 2}]}"#).run(0).says("0 fetched");
    scene.set(r#"{"error": "oops"}"#).run(1);
}

#[test]
fn sql_takes_a_path_and_refuses_one_that_it_cannot_follow() {
    let mut db = Database::new(items::TABLE);
    let upsert = |path: &str| {
        format!(r#"SELECT intake.upsert('t', '[{{"id": 1, "a": [5, 6]}}]', columns => '{{"v": "{path}"}}')"#)
    };
    db.run(&upsert("$.a[-1]"));
    assert_eq!(db.run("TABLE t"), "1|6");
    db.refuses(&upsert("$.a["), "22023", "no valid JSONPath");
    db.refuses(&upsert("$..a"), "22023", "within one field");
    db.refuses(&upsert(&format!("$.a[?{}@{}]", "(".repeat(5000), ")".repeat(5000))), "22023", "nests too deep");
    db.refuses(&upsert(&format!("$.a[?{}@]", "!".repeat(400))), "22023", "no valid JSONPath");
    db.run("SELECT intake.define_job('j', 't')");
    db.refuses(
        r#"SELECT intake.define_child('j', 'c', 't', '$.a[*]', '{"id": "id"}')"#,
        "22023",
        "cannot be a JSONPath",
    );
}

#[test]
fn a_filter_changes_no_paging_and_one_that_picks_nothing_deletes_nothing() {
    for paging in [
        "request.query.at = '{page}'\npaging = { style = 'page', first = 0 }",
        "request.query.offset = '{offset}'\npaging.style = 'offset'",
    ] {
        let keys = format!("reply.records = \"$.items[?@.kind=='a']\"\nreplace = true\n{paging}");
        let mut scene = Scene::new(items::TABLE, &keys, "aaaaaa", |request, kinds| {
            let from = request.query("at").map_or_else(|| request.number("offset"), |_| request.number("at") * 2);
            let records = kinds.chars().enumerate().map(|(id, kind)| json!({"id": id, "kind": kind}));
            Reply::json(json!({"items": Value::from_iter(records.skip(from).take(2))}))
        });
        scene.run(0).says("6 inserted");
        scene.set("aabbaa").run(0).says("2 deleted");
        scene.set("bbbbab").run(0).says("3 deleted");
        scene.set("AAAAAA").run(1).says("held");
        assert_eq!(scene.db.run("SELECT id FROM t"), "4");
    }
}
