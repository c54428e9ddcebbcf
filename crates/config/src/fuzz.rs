//! A damaged file gives a result or a message, and never a panic.

#[path = "../../../tests/src/mutate.rs"]
mod mutate;

use serde_json::json;

use self::mutate::{mutate, rounds};
use crate::Config;
use crate::template::{Place, Template};

#[test]
fn a_template_renders_or_is_refused() {
    let variables = json!({"page": 1, "partition.a": "가/\"", "window.start": "2026-01-31T00:00:00+09:00"});
    let (mut random, mut rendered) = (fastrand::Rng::with_seed(32), 0);
    for _ in 0..rounds(10_000) {
        let source = mutate(
            &mut random,
            &[
                "http://h/{partition.a}?p={page}&d={window.start:%Y%m%d %-H}",
                r#"{"a": "{{page}} $${X} ${PATH}", "b": {page}}"#,
            ],
        );
        let Ok(template) = Template::try_from(source) else { continue };
        for place in [Place::Url, Place::Value, Place::JsonText] {
            rendered += usize::from(template.render(variables.as_object().unwrap(), place).is_ok());
        }
    }
    assert!(rendered > 3000);
}

#[test]
fn a_configuration_loads_or_is_refused_with_its_line() {
    let path = std::env::temp_dir().join(format!("pg-intake-fuzz-{}.toml", std::process::id()));
    let (mut random, seeds) = (
        fastrand::Rng::with_seed(33),
        [
            include_str!("../../../examples/court-auction/intake.toml"),
            include_str!("../../../examples/school-boards/intake.toml"),
        ],
    );
    for _ in 0..rounds(500) {
        std::fs::write(&path, mutate(&mut random, &seeds)).unwrap();
        if let Err(error) = Config::load(&path) {
            assert!(error.0.contains(", line "), "{error}");
        }
    }
    std::fs::remove_file(path).unwrap();
}
