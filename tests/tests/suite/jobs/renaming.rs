//! `rename_job`, and `run --from` and `--until`: what an operator does to a job's state.

use super::*;
use crate::scene::saying;

#[test]
fn a_renamed_job_keeps_its_mark_its_runs_and_its_followers() {
    let mut scene = saying(items::TABLE, "since = 'id'\nrequest.query.after = '{since}'", items::records([7]));
    scene.run(0);
    scene.db.run(r#"SELECT intake.define_job('after', NULL, settings => '{"follows": ["t"], "followup": true}')"#);
    scene.db.refuses("SELECT intake.rename_job('t', 'after')", "42710", "exists already");
    scene.db.refuses("SELECT intake.rename_job('nobody', 'u')", "42704", "nobody");
    scene.db.run("SELECT intake.rename_job('t', 'u')");
    assert_eq!(scene.db.run("SELECT settings -> 'follows' FROM intake.jobs WHERE job = 'after'"), r#"["u"]"#);

    scene.driver.write("intake.toml", crate::sources::bare_job(&scene.site, &scene.keys).replace("jobs.t", "jobs.u"));
    scene.run(0);
    assert_eq!(scene.site.requests()[1].target, "/list?after=6");
    assert_eq!(scene.db.run("SELECT job, count(*) FROM intake.runs GROUP BY 1"), "u|2");
}

#[test]
fn only_its_owner_renames_a_job_and_not_while_it_runs() {
    let mut db = defined("{}");
    let (stranger, mut other) = (access::with_level(&mut db, "other", "operator").0, db.connect());
    start(&mut db);
    other.refuses("SELECT intake.rename_job('j', 'k')", "55006", "is running");
    other.run(&format!("SET ROLE {stranger}"));
    other.refuses("SELECT intake.rename_job('j', 'k')", "42501", "j");
    other.refuses("SELECT intake.reopen_windows('j')", "42501", "j");
}

#[test]
fn the_windows_of_a_time_are_read_again_in_the_jobs_zone() {
    let keys = "windows = { from = '2020-01-01', until = '2020-01-06', step = '1 day' }
        request.query.day = '{window.start:%d}'\nsettings.time_zone = 'Asia/Seoul'\n";
    let mut scene = saying(items::TABLE, keys, items::records([1]));
    scene.run(0);
    for (arguments, days) in [
        (&["--from", "2020-01-02", "--until", "2020-01-04"][..], &[2, 3][..]),
        (&["--from", "2020-01-04T12:00"], &[4, 5]),
        (&["--until", "2020-01-02"], &[1]),
        (&[], &[]),
    ] {
        scene.site.take_requests();
        scene.driver.run(&[&["run"], arguments].concat()).exits(0);
        assert_eq!(scene.site.take_numbers("day"), days);
    }
    scene.driver.run(&["run", "--from", "2020-01-04", "--until", "2020-01-02"]).exits(2).says("no window in that time");
    scene.driver.run(&["run", "--from", "yesterday"]).exits(2);
    scene.configure("").driver.run(&["run", "--from", "2020-01-01"]).exits(2).says("it has none");
}
