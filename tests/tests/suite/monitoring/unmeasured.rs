//! What was not measured is never shown as no loss.

use super::browser::in_chromium;
use super::*;

fn speaks_of_loss(text: &str) -> bool {
    ["loss", "lost", "missing", "unpublished"].iter().any(|word| text.contains(word))
}

fn has_zero(text: &str) -> bool {
    text.contains("nothing") || text.split(|c: char| !c.is_ascii_digit()).any(|number| number == "0")
}

/// Each claim that nothing is lost, in any view, metric, line of status, tile or cell of the report.
fn zero_losses(db: &mut Database) -> Vec<String> {
    let mut claims = Vec::new();
    for view in db.run("SELECT oid::regclass FROM pg_class WHERE relnamespace = 'intake'::regnamespace AND relkind = 'v' AND relname !~ '^_'").lines() {
        // Past audits are history, and a figure's count stands beside its whole.
        if view != "intake.audits" {
            let cells = db.run(&format!(
                "SELECT concat('{view} ', r ->> 'figure', ' ', c.key, ' ', CASE WHEN (c.key, c.value) = ('impact', 'none') THEN 'lost nothing' ELSE c.value END)
                 FROM (SELECT to_jsonb(v) FROM {view} v) s(r), jsonb_each_text(r) c WHERE NOT r ? 'figure' OR c.key = 'share'"
            ));
            claims.extend(cells.lines().map(|cell| cell.replace("intake.lost_keys", "")));
        }
    }
    claims.extend(db.run("SELECT intake.metrics()").lines().map(String::from));
    let driver = Driver::new(db, "");
    claims.extend(driver.run(&["status"]).exits(0).output().lines().map(String::from));
    let status = driver.run(&["--json", "status"]).exits(0).json().remove(0);
    claims.push(format!("lost {}", status["loss"][0]["lost"]));
    let cells = "[...all('.tile').map(tile => tile.innerText), ...all('#failures td.number, #coverage td.number').map(cell => cell.dataset.label.toLowerCase() + ' ' + cell.textContent),
        ...all('#figures tbody').map(row => row.rows[0].cells[0].textContent + ' ' + row.rows[0].cells[1].textContent + ' ' + row.rows[0].cells[2].textContent)]";
    let shown = in_chromium(&driver.run(&["report"]).exits(0).output(), 1366, &[], cells);
    claims.extend(shown.as_array().unwrap().iter().map(|text| text.as_str().unwrap().to_owned()));
    claims.retain(|claim| speaks_of_loss(claim) && has_zero(claim));
    claims
}

#[test]
fn with_nothing_measured_nothing_shows_a_loss_of_zero() {
    let mut db = defined("{}");
    db.run("INSERT INTO t VALUES (1); SELECT intake.define_job('idle', 't'), intake.report('j', 'fine'), intake.report('j', 'failing', 'timeout')");
    db.run("SELECT intake.record_audit_failure('j', 'locked', 'a login page')");
    audit(&mut db, "restyled", []);
    audit(&mut db, "old", [1]);
    db.advance_clock("1 month");
    ping(&mut db, "site", "timeout");
    assert_eq!(zero_losses(&mut db), [""; 0]);

    // The same walk finds each kind once there is a measurement.
    audit(&mut db, "failing", [1]);
    let claims = zero_losses(&mut db).join("\n");
    for place in [
        "intake.coverage",
        "intake.failures",
        "intake_audit_missing",
        "records lost: 0 in 1 of 6",
        "0 in 1 of 6\nrecords lost",
        "missing in those 0",
    ] {
        assert!(claims.contains(place), "{place} is not in: {claims}");
    }
}
