use super::*;

fn many(answer: impl Fn(usize) -> Option<Reply> + Send + Sync + 'static) -> (Database, Driver, Site) {
    let site = Site::new(move |request| answer(request.number("part")).unwrap_or_else(|| items::page(request, 1)));
    let config =
        format!("partitions = {:?}\nrequest.query.part = '{{partition}}'\nrequest.retries = 0", Vec::from_iter(0..40));
    let (db, driver) = collector(&site, &config);
    (db, driver, site)
}

#[test]
fn a_source_that_is_out_ends_the_run_and_one_that_lacks_things_does_not() {
    let replies: [(fn() -> Reply, usize); 4] = [
        (|| Reply::new(401, ""), 10),
        (|| Reply::new(503, ""), 10),
        (|| Reply::new(200, "cut").header("Content-Encoding", "gzip"), 10),
        (|| Reply::new(404, ""), 40),
    ];
    for (reply, asked) in replies {
        let (mut db, driver, site) = many(move |_| Some(reply()));
        driver.run(&["run"]).exits(1).says("incomplete");
        assert_eq!(
            (site.requests().len(), last_run(&mut db, "reason").contains("the breaker ended the run")),
            (asked, asked == 10)
        );
    }
    let (_db, driver, site) = many(|part| (part % 10 != 9).then(|| Reply::new(503, "")));
    driver.run(&["run"]).exits(1);
    assert_eq!(site.requests().len(), 40, "an answer ends the row");
}

#[test]
fn partitions_that_always_fail_starve_none() {
    let (mut db, driver, site) = many(|part| (part < 25).then(|| Reply::new(500, "")));
    (0..3).for_each(|_| drop(driver.run(&["run"]).exits(1)));
    assert_eq!(db.number("SELECT count(*) FROM intake.partitions WHERE state = 'complete'"), 15);
    site.take_requests();
    driver.run(&["run"]).exits(1);
    assert_eq!(site.requests().len(), 40);
}

#[test]
fn nor_do_they_use_up_runs_that_are_cut_short() {
    let mut db = defined("{}");
    db.run(r#"SELECT intake.define_partitions('j', '["good", "bad"]')"#);
    let take_one = |_| {
        let run = start(&mut db);
        let claimed = db.run(&format!("SELECT partition, token FROM intake.claim_partition({run})"));
        let (name, token) = claimed.split_once('|').unwrap();
        db.run(&format!(
            "SELECT intake.record_failure('{token}', 'http') WHERE '{name}' = 'bad'; SELECT intake.complete_partition('{token}'), intake.finish_run({run})"
        ));
        name.to_owned()
    };
    assert_eq!((0..7).map(take_one).collect::<Vec<_>>().join(" "), "good bad bad good bad good bad");
}
