//! The incident: 49 cases are gone from 6 of 60 courts, and their service records answer 500 for ever. Then a fault
//! of the source that passes.

use intake_tests::cluster::Cluster;
use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::examples;
use intake_tests::http::{Request, Site};
use intake_tests::sites::court::{Health, World, court_code};

use crate::measure::require;

const COURTS: usize = 60;
const CASES_EACH: usize = 40;
const DEAD: usize = 49;
/// Their sale was two days ago, and they answer 500 until its result is in.
const PENDING: usize = 3;
const RUNS: usize = 12;

struct Run {
    requests: usize,
    /// Those about a live case that is not pending.
    about_others: usize,
    complete_courts: i64,
    dead_listed: i64,
    /// One if all that it asked was pending, so that it tried a case which had answered.
    trials: i64,
}

/// The example, with its lots collected.
fn crawl(cluster: &Cluster, site: &Site, verifies: bool) -> (Database, Driver) {
    let mut db = cluster.database(&examples::schema("court-auction"));
    (1..COURTS).for_each(|court| drop(db.run(&format!("INSERT INTO courts VALUES ('{}')", court_code(court)))));
    db.set_clock("timestamptz '2026-05-01 00:00+09'");
    let config = examples::config("court-auction", site);
    let driver =
        Driver::new(&db, if verifies { &config } else { config.split("[jobs.service_records.verify").next().unwrap() });
    driver.run(&["run", "lots"]).exits(1);
    db.run("CALL intake.widen_status_check('lots')");
    driver.run(&["run", "lots"]).exits(0);
    (db, driver)
}

fn dead() -> impl Iterator<Item = (usize, usize)> {
    (0..DEAD).map(|number| (number % 6, number / 6))
}

/// Of a request about a case.
fn health(world: &World, request: &Request) -> Option<Health> {
    let body = (request.method == "POST").then(|| request.json())?;
    let text = |name: &str| Some(body.as_object()?.values().next()?[name].as_str()?.to_owned());
    Some(world.cases.get(&(text("cortOfcCd")?, text("csNo")?))?.health)
}

/// The dead cases stay listed, which is their dearest form. On the second day, 19 live cases of one court answer as
/// dead ones do, for two runs.
fn passing_fault(cluster: &Cluster) -> bool {
    const WRONGED: usize = 19;
    const FAULT: std::ops::Range<usize> = 6..8;
    const DAYS: usize = 10;
    let (site, world) = World::new(COURTS, CASES_EACH, "20260521").serve();
    let (mut db, driver) = crawl(cluster, &site, true);
    let set = |(court, case), health| world.lock().unwrap().case(court, case).health = health;
    dead().for_each(|case| set(case, Health::Disowned));
    let hidden = format!("SELECT count(*) FROM lots WHERE court = '{}' AND status <> '진행'", court_code(30));
    let (mut first_run, mut for_dead, mut wrongly_hidden) = (0, [0; DAYS], Vec::new());
    for number in 0..DAYS * 6 {
        let state = if FAULT.contains(&number) { Health::Disowned } else { Health::Alive };
        (0..WRONGED).for_each(|case| set((30, case), state));
        driver.run(&["run", "lots"]).exits(0);
        site.take_requests();
        driver.run(&["run", "service_records"]).exits(0);
        (0..WRONGED).for_each(|case| set((30, case), Health::Alive));
        let (requests, world) = (site.take_requests(), world.lock().unwrap());
        first_run = if number == 0 { requests.len() } else { first_run };
        for_dead[number / 6] +=
            requests.iter().filter(|request| health(&world, request) == Some(Health::Disowned)).count();
        wrongly_hidden.push(db.number(&hidden));
        db.advance_clock("4 hours");
    }
    let hours = wrongly_hidden[FAULT.end..].iter().take_while(|&&hidden| hidden > 0).count() * 4;
    let most = wrongly_hidden.iter().max().unwrap();
    println!("\na fault of two runs hid {most} of {WRONGED} live cases; all were back {hours} hours after it");
    println!(
        "requests about the {DEAD} dead cases that stay listed, by day: {for_dead:?}; the first run made {first_run}\n"
    );
    require("the fault hides the cases that it hits", *most == WRONGED as i64)
        & require(
            "every wrongly vanished case is back within a day of the recovery",
            wrongly_hidden[FAULT.end + 5..].iter().all(|&hidden| hidden == 0),
        )
        & require(
            "once confirmed, the dead cases cost under 5% of the first run's requests a day",
            for_dead[1..].iter().all(|&requests| requests * 20 < first_run),
        )
}

/// Six runs a day. Early on the second day, two live cases have an outage.
fn replay(cluster: &Cluster, verifies: bool) -> (Vec<Run>, Database) {
    let mut world = World::new(COURTS, CASES_EACH, "20260521");
    world.case(0, 0).lots = 19;
    (0..PENDING).for_each(|case| world.case(10, case).sale_day = "20260429".into());
    let (site, world) = world.serve();
    let (mut db, driver) = crawl(cluster, &site, verifies);
    let set = |(court, case), health| world.lock().unwrap().case(court, case).health = health;
    dead().for_each(|case| set(case, Health::Dead));
    (0..PENDING).for_each(|case| set((10, case), Health::Outage));
    let dead_keys: Vec<_> = world
        .lock()
        .unwrap()
        .cases
        .iter()
        .filter(|(_, case)| case.health == Health::Dead)
        .map(|((court, no), _)| format!("('{court}', '{no}')"))
        .collect();
    let listed = format!(
        "SELECT count(DISTINCT (court, case_no)) FROM lots WHERE (court, case_no) IN ({}) AND status = ANY (intake.listed_labels('lots'))",
        dead_keys.join(", ")
    );

    let run = |number: usize| {
        match number {
            6 => [Health::Outage, Health::Unreadable(200, "<html>")]
                .into_iter()
                .enumerate()
                .for_each(|(court, health)| set((20 + court, 0), health)),
            8 => (20..22).for_each(|court| set((court, 0), Health::Alive)),
            _ => {}
        }
        site.take_requests();
        driver.start(&["run", "service_records"]).wait();
        let (requests, world) = (site.take_requests(), world.lock().unwrap());
        let run = Run {
            requests: requests.len(),
            about_others: requests.iter().filter(|request| health(&world, request) == Some(Health::Alive)).count(),
            trials: db.number("SELECT count(trial_case) FROM intake._run WHERE id = (SELECT max(id) FROM intake._run)"),
            complete_courts: db
                .number("SELECT count(*) FROM intake.partitions WHERE job = 'service_records' AND state = 'complete'"),
            dead_listed: db.number(&listed),
        };
        db.advance_clock("4 hours");
        run
    };
    ((0..RUNS).map(run).collect(), db)
}

pub fn run() -> bool {
    let cluster = Cluster::start();
    let ((without, _), (with, mut db)) = (replay(&cluster, false), replay(&cluster, true));
    println!(
        "{COURTS} courts of {CASES_EACH} cases; {DEAD} are dead and {PENDING} pending; two more have an outage in runs 7 and 8\n"
    );
    println!("{:5}{:>39}{:>39}", "", "without verify", "with verify");
    println!("{:5}{}", "run", format!("{:>11}{:>15}{:>13}", "requests", "courts done", "dead listed").repeat(2));
    for (number, pair) in without.iter().zip(&with).enumerate() {
        let figures =
            [pair.0, pair.1].map(|run| format!("{:11}{:15}{:13}", run.requests, run.complete_courts, run.dead_listed));
        println!("{:<5}{}", number + 1, figures.concat());
    }
    let hidden = db.number("SELECT count(DISTINCT (court, case_no)) FROM lots WHERE status <> '진행'");
    println!();
    require(
        "all 60 courts complete in each run of the first day",
        with[..6].iter().all(|run| run.complete_courts == 60),
    ) & require(
        "its later runs ask about suspected and pending cases, and one that shows the source to be up",
        with[1..6].iter().all(|run| run.about_others as i64 == run.trials),
    ) & require(
        "no dead case is listed after its second confirmation",
        with[1..].iter().all(|run| run.dead_listed == 0),
    ) & require(
        "an outage leaves its courts incomplete and hides nothing",
        with[7].complete_courts == 58 && hidden == DEAD as i64,
    ) & passing_fault(&cluster)
}
