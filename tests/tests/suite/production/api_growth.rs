//! What a release may do to the API of an earlier one: add things, trailing columns and trailing optional arguments.

use intake_tests::sql_source;

use super::*;

/// Whether a program that relies on the released line of a listing works with the current one.
fn has_grown_from(current: &str, released: &str) -> bool {
    let (Some((subject, members)), Some((old_subject, old_members))) =
        (current.rsplit_once(": "), released.rsplit_once(": "))
    else {
        return current == released;
    };
    let has_all = |separator| old_members.split(separator).all(|old| members.split(separator).any(|new| new == old));
    match released.split(' ').next().unwrap() {
        "function" => members == old_members && has_only_gained_optional_arguments(subject, old_subject),
        "view" | "type" => current == released || current.starts_with(&format!("{released}, ")),
        "settings" | "config" => subject == old_subject && has_all(", "),
        // One argument that was required may become any number of them.
        "command" => {
            [old_subject, &old_subject.replace('<', "[").replace('>', "]...")].contains(&subject) && has_all("; ")
        }
        _ => current == released,
    }
}

fn has_only_gained_optional_arguments(current: &str, released: &str) -> bool {
    // A varchar is taken wherever text is.
    let released = &released.replace("character varying", "text");
    let [(head, result), (old_head, old_result)] =
        [current, released].map(|line| line.rsplit_once(") -> ").unwrap_or((line, "")));
    let added = match head.strip_prefix(old_head) {
        Some("") => return result == old_result,
        Some(default) if default.starts_with(" DEFAULT ") => Some(default),
        Some(added) if old_head.ends_with('(') => Some(added),
        added => added.and_then(|added| added.strip_prefix(", ")),
    };
    result == old_result && added.is_some_and(|added| added.split(", ").all(|argument| argument.contains(" DEFAULT ")))
}

#[test]
fn every_released_api_has_only_grown() {
    let current = std::fs::read_to_string(project_path("tests/public-api.txt")).unwrap();
    for version in sql_source::released_versions() {
        let released = std::fs::read_to_string(project_path(&format!("tests/released-api/{version}.txt"))).unwrap();
        let broken: Vec<_> =
            released.lines().filter(|old| !current.lines().any(|new| has_grown_from(new, old))).collect();
        assert_eq!(broken, [""; 0], "of {version}");
    }
}

#[test]
fn growth_is_told_from_a_break() {
    let function = "function f(a text) -> bigint: operator";
    for (released, current, is_allowed) in [
        (function, "function f(a text, b integer DEFAULT 1) -> bigint: operator", true),
        (function, "function f(a text DEFAULT 'x'::text) -> bigint: operator", true),
        (function, "function f(a text, b integer) -> bigint: operator", false),
        (function, "function f(b integer DEFAULT 1, a text) -> bigint: operator", false),
        (function, "function f(a text[]) -> bigint: operator", false),
        (function, "function f(b text) -> bigint: operator", false),
        (function, "function f(a text) -> text: operator", false),
        (function, "function f(a text) -> bigint: superuser", false),
        ("view v: a text", "view v: a text, b date", true),
        ("view v: a text", "view v: b date, a text", false),
        ("type t: a text", "type t: a text[]", false),
        ("settings job: a, c", "settings job: a, b, c", true),
        ("config [x]: a, c", "config [x]: a, cc", false),
        ("command run: --full", "command run: --all; --full", true),
        ("command run: --full", "command run <JOB>: --full", false),
        ("metric a", "metric ab", false),
        ("Exit status: 0 done", "Exit status: 0 done, 3 odd", false),
    ] {
        assert_eq!(has_grown_from(current, released), is_allowed, "{current}");
    }
}
