//! Jobs, passes, pages and runs.

pub mod access;
mod brake;
mod breaker;
mod children;
mod claims;
mod decisions;
mod definitions;
mod deleting;
mod digests;
mod drift;
mod history;
mod keys;
mod long_lists;
mod model;
mod partitions;
mod passes;
mod rejects;
mod renaming;
mod replace;
mod rounds;
mod runs;
mod schedules;
mod scopes;
mod silence;
mod since;
mod since_model;
mod small_pages;

use intake_tests::database::{Database, Session, literal};
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site, Switch};
use intake_tests::sites::items;
use serde_json::json;

use crate::{collector, last_run};

/// The keys of a driver's job that has one window, long past.
pub const PAST_WINDOW: &str =
    "windows = { from = '2020-01-01', until = '2020-01-02', step = '1 day' }\nrequest.query.from = '{window.start}'\n";

/// Table `t`, and job `j` that writes it.
pub fn defined(settings: &str) -> Database {
    Database::new(&format!("{} SELECT intake.define_job('j', 't', settings => {})", items::TABLE, literal(settings)))
}

pub fn start(session: &mut Session) -> i64 {
    session.number("SELECT intake.start_run('j')")
}

pub fn claim(session: &mut Session, run: i64) -> String {
    session.run(&format!("SELECT token FROM intake.claim_partition({run})"))
}

/// Applies a page once any pause is over, and gives the next token. `more` is further arguments.
pub fn apply(session: &mut Session, token: &str, records: &str, more: &str) -> String {
    let mut answer = String::new();
    intake_tests::eventually("the page is applied", || {
        let page =
            format!("SELECT action, applied, token FROM intake.apply_page('{token}', {}{more})", literal(records));
        answer = session.attempt(&page).unwrap_or_else(|error| panic!("{page:.2000}\n{error}"));
        !answer.starts_with("wait|f")
    });
    answer.split_once("|t|").unwrap_or_else(|| panic!("not applied: {answer}")).1.into()
}

pub fn finish(session: &mut Session, run: i64) -> String {
    session.run(&format!("SELECT outcome FROM intake.finish_run({run})"))
}

/// Completes every partition that is due, and gives their names in order.
pub fn run_through(session: &mut Session) -> String {
    let (run, mut names) = (start(session), Vec::new());
    while let Some((name, token)) =
        session.run(&format!("SELECT partition, token FROM intake.claim_partition({run})")).split_once('|')
    {
        assert_eq!(session.run(&format!("SELECT intake.complete_partition('{token}')")), "complete");
        names.push(name.to_owned());
    }
    assert_eq!(finish(session, run), "completed");
    names.join(" ")
}

/// A whole run of one page, with `more` arguments. Gives its outcome.
pub fn read_page(session: &mut Session, records: impl ToString, more: &str) -> String {
    let run = start(session);
    let token = claim(session, run);
    apply(session, &token, &records.to_string(), &format!(", last => true{more}"));
    finish(session, run)
}

fn count(session: &mut Session) -> i64 {
    session.number("SELECT count(*) FROM t")
}

fn state(session: &mut Session) -> String {
    session.run("SELECT string_agg(state, ' ' ORDER BY partition) FROM intake.partitions")
}

fn alerts(session: &mut Session) -> String {
    session.run("SELECT severity, message FROM intake.alerts")
}
