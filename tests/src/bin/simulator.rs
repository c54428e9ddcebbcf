//! The demo's procurement API, and a service that suffers for as long as the named file exists.

use std::time::Duration;

use intake_tests::http::{Reply, Site};
use intake_tests::sites::portal;

fn main() {
    let flag = std::env::args().nth(1).expect("usage: simulator FLAG_FILE");
    let site = Site::new(move |request| {
        let is_service = request.path().starts_with("/shop");
        let is_suffering = is_service && std::path::Path::new(&flag).exists();
        std::thread::sleep(Duration::from_millis(if is_suffering { 2000 } else { 40 }));
        if is_service { Reply::json(r#"{"amount": 26400000}"#) } else { portal::answer(request, 300) }
    });
    println!("{} {}", site.url, portal::KEY);
    loop {
        std::thread::park();
    }
}
