use super::{Test, run};
use crate::pg::catch::{Ending, subtransaction, subtransaction_ids};
use crate::pg::error::{Result, SqlState};
use crate::pg::memory::scratch;

pub const TESTS: &[Test] = named![
    a_caught_error_keeps_its_code_and_fields,
    a_panic_is_an_internal_error,
    only_a_kept_subtransaction_leaves_rows_and_an_id,
    a_value_outlives_the_subtransaction_that_made_it,
];

fn a_caught_error_keeps_its_code_and_fields() {
    let raise = "DO $$ BEGIN RAISE 'no' USING ERRCODE = 'ZZ123', CONSTRAINT = 'c', COLUMN = 'v'; END $$";
    let error = subtransaction(Ending::Keep, || run(raise)).unwrap_err();
    assert_eq!((error.code, error.message.as_str()), (SqlState(*b"ZZ123"), "no"));
    assert_eq!([error.fields.constraint.as_deref(), error.fields.column.as_deref()], [Some("c"), Some("v")]);
}

fn a_panic_is_an_internal_error() {
    let error = subtransaction(Ending::Keep, || -> Result<()> { panic!("broken") }).unwrap_err();
    assert_eq!((error.code, error.message.as_str()), (SqlState(*b"XX000"), "broken"));
}

fn only_a_kept_subtransaction_leaves_rows_and_an_id() {
    run("CREATE TABLE kept (id int PRIMARY KEY)").unwrap();
    let insert = |ending| subtransaction(ending, || run("INSERT INTO kept VALUES (1)"));
    assert_eq!(insert(Ending::Undo).unwrap(), 1);
    assert_eq!(insert(Ending::Keep).unwrap(), 1);
    assert_eq!(insert(Ending::Keep).unwrap_err().code, SqlState::UNIQUE_VIOLATION);
    assert_eq!((run("TABLE kept").unwrap(), subtransaction_ids()), (1, 1));
}

fn a_value_outlives_the_subtransaction_that_made_it() {
    scratch(|memory| {
        let value = subtransaction(Ending::Undo, || Ok(memory.text("낙찰"))).unwrap();
        subtransaction(Ending::Undo, || Ok(memory.text("other"))).unwrap();
        assert_eq!(value.str_in(memory), "낙찰");
    });
}
