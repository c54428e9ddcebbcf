//! Looks at a page in Chromium.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use intake_tests::cluster::succeed;
use intake_tests::http::{Reply, Site};
use serde_json::Value;

/// What `expression` gives with the page as `page`, where `all(selector)` lists its elements.
pub fn in_chromium(page: &str, width: usize, flags: &[&str], expression: &str) -> Value {
    let harness = format!(
        "<iframe src=/page width={width} height=760 onload='look()'></iframe><script>function look() {{
            const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
            document.body.textContent = 'found=' + encodeURIComponent(JSON.stringify({expression})) + ' ';
         }}</script>"
    );
    let page = page.to_owned();
    let site = Site::new(move |request| {
        Reply::new(200, if request.path() == "/page" { &*page } else { &*harness }).header("Content-Type", "text/html")
    });
    let profile = tempfile::tempdir().unwrap();
    let mut chromium = Command::new(std::env::var("CHROMIUM").unwrap_or("chromium".into()));
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--hide-scrollbars",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
    ]);
    chromium
        .args(["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--dump-dom"])
        .args(flags);
    chromium.args((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    let dom = succeed(chromium.arg(format!("--user-data-dir={}", profile.path().display())).arg(&site.url));
    assert!(site.requests().iter().all(|request| ["/", "/page", "/favicon.ico"].contains(&request.path())));
    let found = dom.rsplit("found=").next().unwrap().split(' ').next().unwrap();
    serde_json::from_str(&form_urlencoded::parse(found.as_bytes()).next().unwrap().0).expect(&dom)
}
