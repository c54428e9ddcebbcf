//! Input that is deep, large or damaged gives an answer or an error, and never a crash.

use super::*;

const MIXED: &str = "
    CREATE TYPE pair AS (a int, b text[]);
    CREATE TABLE t (id int PRIMARY KEY, v text, j json, b jsonb, n numeric(9,2), at timestamptz, a int[], p pair, q tsquery)";

#[test]
fn deep_nesting_is_stored_or_bad() {
    let mut db = Database::new(MIXED);
    for (open, close) in [("[", "]"), (r#"{"a":"#, "}")] {
        let deep = format!("{}1{}", open.repeat(200_000), close.repeat(200_000));
        for (field, rejected) in [("v", 0), ("unknown", 0), ("j", 1), ("b", 1), ("n", 1), ("at", 1), ("a", 1), ("p", 1)]
        {
            let outcome = db.upsert_with(&format!(r#"[{{"id": 1, "{field}": {deep}}}]"#), REJECT);
            assert_eq!(outcome.count("rejected"), rejected, "{field}");
        }
        assert_eq!(db.upsert_with(&format!("[{deep}]"), REJECT).summary(), "1 rejected");
        db.refuses(&call(&format!("[{}", open.repeat(200_000)), ""), "22P02", "JSON array");
    }
    let deep = format!("{}{}", "[".repeat(2000), "]".repeat(2000));
    db.refuses(&call("[]", &settings(&format!(r#""batch_max": {deep}"#))), "22023", "settings");
    db.refuses(&call("[]", &format!(r#"columns => '{{"v": {deep}}}'"#)), "22023", "invalid rule");
}

#[test]
fn an_element_that_is_no_object_spoils_only_itself() {
    let mut db = Database::new(PLAIN);
    let outcome = db.upsert_with(r#"[null, true, 1e999, "\ud800", [{"id": 1}], {}, {"id": 2}]"#, REJECT);
    assert_eq!(outcome.summary(), "1 inserted, 6 rejected");
}

#[test]
fn a_byte_order_mark_and_a_repeated_field_are_accepted() {
    let mut db = Database::new(PLAIN);
    assert_eq!(db.upsert("\u{FEFF} [{\"id\": 1, \"v\": \"a\", \"\\u0076\": \"b\"}]\n"), "1 inserted");
    assert_eq!(db.rows(), "1|b");
}

#[test]
fn a_small_text_cannot_claim_all_the_memory() {
    let columns: Vec<_> = (0..1500).map(|number| format!("c{number}")).collect();
    let mut db = Database::new(&format!("CREATE TABLE t (id int PRIMARY KEY, {} int)", columns.join(" int, ")));
    let wide = format!(r#"{{"id": 1, "{}": 1}}"#, columns.join(r#"": 1, ""#));
    for (first, next, count, words) in
        [(&*wide, "{}", 3_000_000, "values"), ("0", "0", 100_001, "bad records"), ("0", "0", 10_000_000, "records")]
    {
        let sql = format!("SELECT intake.upsert('t', '[{first}' || repeat(',{next}', {count}) || ']', {REJECT})");
        db.refuses(&sql, "54000", words);
    }
}

#[test]
fn damaged_pages_give_an_answer_or_a_syntax_error() {
    let mut db = Database::new(MIXED);
    let whole = r#"[{"id": 1, "v": "가\ud83d\ude00", "j": {"k": [1e5]}, "b": "\u0000", "n": "-1,234.5", "q": "a & b",
        "at": "2026년 3월 4일 10:00:00.5+09:00", "a": [[1], [2]], "p": {"a": 1, "b": ["x"]}}]"#;
    let alphabet: Vec<char> = r#"[]{}",:\u0d89e.-+ 가"#.chars().collect();
    let mut random = fastrand::Rng::with_seed(9);
    let answered = (0..2000).filter(|_| {
        let mut text: Vec<char> = whole.chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            text.splice(at..at + random.usize(..2), random.choice(alphabet.iter().copied()).filter(|_| random.bool()));
        }
        let text = String::from_iter(text);
        let answer = db.attempt(&call(&text, REJECT)).map(|json| Outcome::parse(&json));
        answer.inspect_err(|error| assert_eq!(error.message(), "records is not a valid JSON array", "{text}")).is_ok()
    });
    assert!(answered.count() > 500);
}
