//! The report, as Chromium shows it.

use serde_json::json;

use super::browser::in_chromium;
use super::*;
use crate::jobs::access::with_level;

const MARKUP: &str = "</td><img src=/x onerror=alert(1)><script>alert(1)</script> &amp; 학교";

#[test]
fn it_orders_by_loss_shows_unknown_unlike_zero_and_keeps_markup_as_text() {
    let site = items::site(60);
    let mut db = Database::new(&format!(
        "{} CREATE TABLE other (LIKE t INCLUDING ALL); SELECT intake.define_job('j', 'other')",
        items::TABLE
    ));
    let guard = format!("guard.probes = [{{ url = '{}/?page=1&size=1' }}]\n", site.url);
    let driver = Driver::new(&db, &(guard + &items::job("t", &site, "after = 'ANALYZE t'")));
    driver.run(&["run"]).exits(0);
    db.run(&format!(
        "SELECT intake.report('j', p, 'timeout', {}) FROM unnest('{{a,b,c,d}}'::text[]) p",
        literal(MARKUP)
    ));
    for (partition, missing) in [("a", 0), ("b", 2), ("d", 1200)] {
        audit(&mut db, partition, 0..missing);
    }
    for (site, result) in [("fine", "ok"), ("slow", "timeout"), (MARKUP, "problem")] {
        ping(&mut db, site, result);
    }
    // A reader can see nothing but the public views, and their messages only as the owner.
    let (reader, _) = with_level(&mut db, "reader", "reader");
    db.run(&format!("SELECT intake.reassign_owned('postgres', '{reader}')"));
    let file = tempfile::NamedTempFile::new().unwrap();
    driver.env("PGUSER", &reader).run(&["report", "--output", file.path().to_str().unwrap()]).exits(0);

    let cells = |section: &str, columns: &str| {
        format!(
            "all('#{section} tbody tr:first-child').map(row => {columns}.map(at => row.cells[at].textContent).join('|'))"
        )
    };
    let seen = in_chromium(
        &std::fs::read_to_string(&file).unwrap(),
        1280,
        &[],
        &format!(
            "{{failures: {}, sites: {}, runs: {}, details: {}, injected: all('img, script, link').length,
              overflows: page.documentElement.scrollWidth > 1280,
              colours: new Set(all('#sites td:first-child .badge').map(badge => getComputedStyle(badge).color)).size,
              hatched: all('#failures tbody td:nth-child(3)').map(cell => getComputedStyle(cell.firstElementChild ?? cell).backgroundImage != 'none'),
              plots: all('svg').map(svg => svg.querySelector('.data').getAttribute('d').match(/[ML]/g).length)}}",
            cells("failures", "[0, 1, 2]"),
            cells("sites", "[0, 1]"),
            cells("runs", "[0, 4, 5, 6, 8]"),
            cells("failures", "[7]"),
        ),
    );
    assert_eq!(
        seen,
        json!({
            "failures": ["loss|j d|1,200", "loss|j b|2", "unknown|j c|unknown", "none|j a|0"],
            "sites": [format!("problem|{MARKUP}"), "unconfirmed|slow", "reachable|fine"],
            "runs": ["completed|60|60|0|done"],
            "details": [MARKUP, MARKUP, MARKUP, MARKUP],
            "injected": 0,
            "overflows": false,
            "colours": 3,
            "hatched": [false, false, true, false],
            "plots": [6, 6, 1],
        })
    );
}

#[test]
fn with_no_audit_at_all_the_loss_is_unknown() {
    let db = defined("{}");
    Driver::new(&db, "").run(&["report"]).exits(0).says("<b>unknown</b>records lost");
}

#[test]
fn only_a_web_page_is_linked() {
    let mut db = defined("{}");
    db.run(r#"SELECT intake.report('j', u, 'timeout', url => u) FROM unnest(ARRAY['javascript:alert(1)', 'https://me:pw@a.example/?q="><b>']) u"#);
    let page = Driver::new(&db, "").run(&["report"]).exits(0).output();
    let links = in_chromium(&page, 1280, &[], "all('td a').map(link => link.getAttribute('href'))");
    assert_eq!(links, json!(["https://a.example/?q=\"><b>"]));
}
