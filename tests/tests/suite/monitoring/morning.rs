//! The report of an operator with 60 courts and 300 boards.

use serde_json::json;

use super::browser::in_chromium;
use super::*;

fn report() -> (Database, String) {
    let mut db = Database::new("");
    db.run(include_str!("morning.sql"));
    for (job, records) in [("lots", "[]"); 8].into_iter().chain([("notices", r#"[{"id": 1}]"#)]) {
        let run = db.number(&format!("SELECT intake.start_run('{job}')"));
        db.run(&format!(
            "SELECT intake.apply_page(token, '{records}', last => true) FROM intake.claim_partition({run})"
        ));
        db.run(&format!("SELECT intake.finish_run({run})"));
    }
    let page = Driver::new(&db, "").run(&["report"]).exits(0).output();
    // For a look, and for the picture in the manual.
    if let Ok(path) = std::env::var("INTAKE_TEST_REPORT") {
        std::fs::write(path, &page).unwrap();
    }
    (db, page)
}

const LAYOUT: &str = "(() => {
    const box = element => element.getBoundingClientRect(), width = frames[0].innerWidth;
    const is_on_first_screen = selector => box(all(selector)[0]).bottom < 760;
    const closed = {
        first_screen: ['.tile:last-child', 'nav', '#alerts tbody'].every(is_on_first_screen),
        shown: ['#failures', '#runs', '#sites'].map(section => all(section + ' > .card tbody').length),
        height: page.documentElement.scrollHeight,
    };
    all('details').forEach(details => details.open = true);
    const lines = element => { const range = page.createRange(); range.selectNodeContents(element); return range.getClientRects().length };
    return {...closed,
        cut_off: all('body *').filter(each => box(each).right > width || each.scrollWidth > each.clientWidth + 1 && each.clientWidth > 0).length,
        broken_names: all('span.name').filter(name => lines(name) > 1).map(name => name.textContent),
        dead_links: all('a[href^=\"#\"]').filter(link => !page.querySelector(link.hash)).length,
        unlabelled: all('td.number').filter(cell => !cell.dataset.label).length,
        scripts: all('script').length};
})()";

#[test]
fn it_fits_a_laptop_and_a_phone() {
    let (_, page) = report();
    for (width, tallest) in [(1366, 3500), (390, 6500)] {
        let mut seen = in_chromium(&page, width, &[], LAYOUT);
        let height = seen.as_object_mut().unwrap().remove("height").unwrap().as_u64().unwrap();
        assert!(height < tallest, "{height} pixels tall at {width}");
        let expected = json!({"first_screen": true, "shown": [5, 1, 3], "cut_off": 0, "broken_names": [], "dead_links": 0, "unlabelled": 0, "scripts": 0});
        assert_eq!(seen, expected, "at {width}");
    }
}

#[test]
fn it_says_what_to_do_and_follows_a_dark_scheme() {
    let (mut db, page) = report();
    let first = |selector: &str| format!("all('{selector}')[0].textContent");
    let look = format!(
        "{{tile: {}, key: {}, call: {}, why: all('#cases td.text').map(cell => cell.textContent), link: all('#failures td a')[0].href,
           background: getComputedStyle(page.body).backgroundColor}}",
        first(".tile:nth-child(2) b"), first(".keys code"), first(".call")
    );
    let [light, dark] =
        [&[][..], &["--blink-settings=preferredColorScheme=0"]].map(|flags| in_chromium(&page, 1366, flags, &look));
    assert_eq!([&light["background"], &dark["background"]], ["rgb(245, 246, 248)", "rgb(19, 23, 29)"]);
    assert_eq!(light["tile"], "9 in 291 of 302");
    assert!(
        light["key"].as_str().unwrap().contains("post_id=")
            && light["link"].as_str().unwrap().starts_with("https://school")
    );
    for why in ["absent twice", "correction: 경매 취하", "최저매각가격 변경"] {
        assert!(light["why"].as_array().unwrap().contains(&why.into()), "{why}");
    }
    let hidden = db.number("SELECT count(*) FROM intake.hidden_cases");
    db.run(light["call"].as_str().unwrap());
    assert_eq!(db.number("SELECT count(*) FROM intake.hidden_cases"), hidden - 1);
}
