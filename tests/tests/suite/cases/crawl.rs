//! examples/court-auction against its simulator.

use std::sync::{Arc, Mutex};

use intake_tests::database::Database;
use intake_tests::driver::{Driver, Finished};
use intake_tests::examples;
use intake_tests::http::Site;
use intake_tests::sites::court::{Entry, Health, World, case_number, court_code};

struct Crawl {
    db: Database,
    driver: Driver,
    site: Site,
    world: Arc<Mutex<World>>,
}

impl Crawl {
    /// Two courts whose lots have been collected, three weeks before their sales.
    fn new(cases_each: usize, edit: impl FnOnce(&mut World)) -> Self {
        let mut world = World::new(2, cases_each, "20260521");
        edit(&mut world);
        let (site, world) = world.serve();
        let mut db = Database::new(&examples::schema("court-auction"));
        db.run(&format!("INSERT INTO courts VALUES ('{}')", court_code(1)));
        db.set_clock("timestamptz '2026-05-01 09:00+09'");
        // One at a time, so that the requests have an order.
        let config = examples::config("court-auction", &site)
            .replace("[jobs.service_records]", "[jobs.service_records]\nconcurrency = 1");
        let driver = Driver::new(&db, &(config + "backoff = '1ms'"));
        driver.run(&["run", "lots"]).exits(1).says("CALL intake.widen_status_check('lots')");
        assert!(site.requests().is_empty());
        db.run("CALL intake.widen_status_check('lots')");
        driver.run(&["run", "lots"]).exits(0);
        Self { db, driver, site, world }
    }

    fn set(&self, cases: impl IntoIterator<Item = usize>, health: Health) {
        cases.into_iter().for_each(|case| self.world.lock().unwrap().case(0, case).health = health);
    }

    /// Runs the job four hours on. Gives the cases asked about, with a `?` for each verification.
    fn ask(&mut self, code: i32) -> (String, Finished) {
        self.db.advance_clock("4 hours");
        self.site.take_requests();
        let finished = self.driver.run(&["run", "service_records"]).exits(code);
        let asked =
            self.site.requests().into_iter().filter(|request| request.body.contains(&court_code(0))).map(|request| {
                let number = request.body.split("타경1").nth(1).unwrap()[..3].parse::<usize>().unwrap();
                if request.path().contains("SrchRslt") { "?".into() } else { format!(" {number}") }
            });
        (asked.collect::<String>().trim().into(), finished)
    }

    fn states(&mut self) -> String {
        self.db.run("SELECT string_agg(state, ' ' ORDER BY case_key) FROM intake.cases WHERE case_group = 'B000210'")
    }
}

#[test]
fn the_remedy_for_a_narrow_check_works_on_a_new_job() {
    let (site, _) = World::new(1, 1, "20260521").serve();
    let mut db = Database::new(&examples::schema("court-auction"));
    let driver = Driver::new(&db, &examples::config("court-auction", &site));
    let finding = driver.run(&["--json", "validate"]).exits(1).says("one `pg-intake run lots`").json().remove(0);
    driver.run(&["run", "lots"]).exits(1);
    db.run(finding["remedy"].as_str().unwrap().strip_prefix("Run: ").unwrap());
    driver.run(&["validate"]).exits(0);
}

#[test]
fn dead_and_pending_cases_do_not_block_a_court_and_only_they_are_asked_again() {
    let mut crawl = Crawl::new(4, |world| {
        world.case(0, 1).lots = 119;
        world.case(0, 2).sale_day = "20260428".into();
    });
    crawl.driver.run(&["validate"]).exits(0);
    crawl.driver.run(&["preview", "service_records"]).exits(0).says("would insert 2");
    crawl.set([1, 2], Health::Dead);
    assert_eq!([crawl.ask(0).0, crawl.states()], ["0 1? 2 3", "active suspected active active"]);
    assert_eq!(crawl.db.run("SELECT DISTINCT state FROM intake.partitions WHERE job = 'service_records'"), "complete");
    assert_eq!([crawl.ask(0).0, crawl.states()], ["1? 2", "active vanished active active"]);
    assert_eq!(crawl.db.number("SELECT count(*) FROM lots WHERE status <> ALL (intake.listed_labels('lots'))"), 119);
    assert_eq!(crawl.ask(0).0, "2 0", "one that has answered shows that the source is up");
    assert_eq!(crawl.site.requests().len(), 3, "the other court is left alone");

    crawl.db.advance_clock("2 days");
    crawl.world.lock().unwrap().case(0, 0).service_records = 1;
    assert_eq!([crawl.ask(0).0, crawl.states()], ["3 2? 0", "active vanished suspected active"]);
    assert_eq!(crawl.db.run("SELECT count(*), (SELECT count(*) FROM filed_documents) FROM service_records"), "11|6");
    crawl.set([2], Health::Alive);
    assert_eq!([crawl.ask(0).0, crawl.states()], ["2", "active vanished active active"]);
}

#[test]
fn an_outage_leaves_its_court_incomplete_and_hides_nothing() {
    let mut crawl = Crawl::new(3, |world| world.case(0, 1).lots = 19);
    for health in [
        Health::Outage,
        Health::Unreadable(200, "<html>점검 중</html>"),
        Health::Unreadable(200, r#"{"status": 204, "data": {"ipcheck": tr"#),
        Health::Unreadable(200, r#"{"status": 204, "data": null}"#),
        Health::Unreadable(200, r#"{"status": 200, "data": {"ipcheck": true, "dma_csBasInf": null}}"#),
        Health::Unreadable(503, r#"{"status": 204, "data": {"ipcheck": true}}"#),
        Health::Unreadable(404, ""),
    ] {
        crawl.set([1], health);
        crawl.ask(1).1.says("HTTP");
        assert_eq!(crawl.states(), "active active active");
        assert_eq!(
            crawl.db.run(
                "SELECT state, failures FROM intake.partitions WHERE job = 'service_records' AND partition = 'B000210'"
            ),
            "failed|1"
        );
    }
    crawl.set([1], Health::Unreadable(200, r#"{"status": 204, "data": {"ipcheck": false}}"#));
    crawl.ask(75).1.says("blocked");
    assert_eq!(crawl.db.number("SELECT count(*) FROM intake.case_events"), 0);
}

#[test]
fn the_breaker_skips_the_rest_and_the_next_run_asks_only_for_what_is_owed() {
    let mut crawl = Crawl::new(15, |_| {});
    crawl.set(1..13, Health::Outage);
    assert_eq!(crawl.ask(1).0, "0 1? 2? 3? 4? 5? 6? 7? 8? 9? 10?");
    crawl.set(2..13, Health::Alive);
    assert_eq!(crawl.ask(1).0, "11 12 13 14 1? 2 3 4 5 6 7 8 9 10");
    crawl.set([1], Health::Alive);
    assert_eq!(crawl.ask(0).0, "1");
}

#[test]
fn a_court_that_turns_absent_at_once_is_held_back() {
    let mut crawl = Crawl::new(12, |_| {});
    crawl.set(0..12, Health::Dead);
    crawl.ask(0);
    crawl.ask(0).1.says("implausibly many").says("intake.release_cases");
    assert_eq!(crawl.db.run("SELECT DISTINCT status FROM lots"), "진행");
    assert_eq!(crawl.db.number("SELECT intake.release_cases('lots')"), 12);
}

#[test]
fn a_notices_cancellations_say_why_its_cases_have_gone_and_the_crawl_retires_the_rest() {
    let mut crawl = Crawl::new(8, |world| world.case(0, 7).lots = 19);
    crawl.ask(0);
    let entry = |cases: String, lot, text, date| Entry { cases, lot, text, date };
    let mut world = crawl.world.lock().unwrap();
    world.corrections = vec![entry(case_number(6), "1", "변경", "20260501")];
    world.cancellations = vec![
        entry(case_number(0), "1", "부동산임차권 기일 취하/취소", "20260501"),
        entry(
            format!("<b>{}</b><br/>(중복)", (1..=5).map(case_number).collect::<Vec<_>>().join("<br/>")),
            "",
            "변경 후 추후지정",
            "2026.5.1(10:00)",
        ),
        entry(case_number(6), "1", "최저매각가격 변경", "2026-05-01"),
        entry(case_number(7), "3", "취하", "2026-05-01"),
        entry("별지 참조".into(), "1", "취하", "20260501"),
    ];
    drop(world);
    crawl.driver.run(&["run", "notices", "corrections"]).exits(0);
    assert_eq!(crawl.db.run("SELECT lot_no FROM lots WHERE status <> '진행'"), "3");
    assert_eq!(crawl.db.run("SELECT crrct_ctt FROM notice_corrections"), "변경");
    crawl.set(0..5, Health::Dead);
    assert_eq!(crawl.ask(0).0, "0? 1? 2? 3? 4? 5");
    assert_eq!(crawl.states(), "withdrawn postponed postponed postponed postponed active active active");
    assert_eq!(
        crawl.db.run("SELECT effect FROM intake.corrections WHERE effect NOT IN ('withdrawn', 'postponed') ORDER BY 1"),
        "pending\nunknown case\nunmatched"
    );
    assert_eq!(crawl.ask(0).0, "");

    crawl.set([1], Health::Alive);
    crawl.world.lock().unwrap().case(0, 1).sale_day = "20260801".into();
    crawl.db.advance_clock("60 days");
    crawl.driver.run(&["run", "--full"]).exits(0);
    assert_eq!(crawl.states(), "withdrawn active retired retired retired retired retired retired");
}

#[test]
fn cases_that_a_passing_fault_hid_come_back_by_themselves() {
    let mut crawl = Crawl::new(40, |_| {});
    let hidden = "SELECT count(*) FROM lots WHERE status <> '진행'";
    crawl.set(0..19, Health::Disowned);
    crawl.ask(0);
    crawl.ask(0);
    assert_eq!(crawl.db.number(hidden), 19);
    crawl.set(1..19, Health::Alive);
    crawl.set([2], Health::Outage);
    crawl.db.advance_clock("16 hours");
    crawl.driver.run(&["run", "lots"]).exits(0);
    crawl.ask(1);
    assert_eq!(crawl.db.number(hidden), 1);
    assert_eq!(crawl.db.number("SELECT count(DISTINCT case_no) FROM service_records WHERE court = 'B000210'"), 38);
}

#[test]
fn only_the_endpoint_that_knows_can_say_that_a_case_is_absent() {
    let mut crawl = Crawl::new(2, |_| {});
    crawl.set([1], Health::WithoutRecords);
    assert_eq!([crawl.ask(1).0, crawl.ask(1).0, crawl.states()], ["0 1?", "1?", "active active"]);
    let alerts = crawl.db.run("SELECT message FROM intake.alerts WHERE severity = 'unknown'");
    assert_eq!(alerts, r#"requests for cases failed in 1 group(s), such as "B000210"; the next run asks again"#);
}

#[test]
fn a_run_counts_its_pending_cases_and_says_so_when_that_is_all_of_them() {
    let mut crawl = Crawl::new(20, |world| world.cases.values_mut().for_each(|case| case.sale_day = "20260502".into()));
    crawl.world.lock().unwrap().cases.values_mut().for_each(|case| case.health = Health::Outage);
    crawl.ask(0).1.says("40 pending").says("all 40 case(s) pending");
    crawl.driver.run(&["status"]).says("all 40 case(s) pending");
    crawl.set([0], Health::Alive);
    crawl.ask(0).1.says("39 pending");
    assert_eq!(crawl.db.run("SELECT pending, reason FROM intake.runs ORDER BY id DESC LIMIT 1"), "39|");
}
