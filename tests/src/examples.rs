//! The project's examples, aimed at a simulator.

use crate::driver::project_path;
use crate::http::Site;

fn read(name: &str, file: &str) -> String {
    std::fs::read_to_string(project_path(&format!("examples/{name}/{file}"))).unwrap()
}

pub fn schema(name: &str) -> String {
    read(name, "schema.sql")
}

/// The configuration as it is, but for its rate and its real hosts, which no test may reach.
pub fn config(name: &str, site: &Site) -> String {
    let unhurried =
        |line: &str| if line.starts_with("rate = ") { "rate = '10000/1s'\n".into() } else { format!("{line}\n") };
    let config: String = read(name, "intake.toml").lines().map(unhurried).collect();
    let mut pieces = config.split("https://");
    let start = pieces.next().unwrap().to_owned();
    pieces.fold(start, |aimed, piece| aimed + &site.url + &piece[piece.find(['/', '"']).unwrap()..])
}
