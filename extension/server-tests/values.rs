use pgrx::pg_sys;

use super::{Test, run};
use crate::pg::Value;
use crate::pg::catch::catch;
use crate::pg::clock::{WallTime, Zone};
use crate::pg::error::SqlState;
use crate::pg::function::Function;
use crate::pg::spi::{Access, Spi, connect};
use crate::pg::table::{self, Table};
use crate::pg::value::BaseType;

pub const TESTS: &[Test] = named![
    rows_and_arrays_read_back_as_they_were_made,
    a_value_is_identical_to_its_short_compressed_and_external_forms,
    a_number_is_an_error_wherever_a_text_is_expected,
    a_zone_applies_only_while_it_is_asked_to,
];

fn with_table(definition: &str, work: impl FnOnce(&Spi, &Table)) {
    run(&format!("CREATE TABLE made {definition}")).unwrap();
    let open = |spi: &Spi| {
        let work = |table: &Table| {
            work(spi, table);
            Ok(())
        };
        table::open(&spi.memory, table::find("made").unwrap(), work).unwrap()
    };
    connect(open).unwrap();
}

fn rows_and_arrays_read_back_as_they_were_made() {
    with_table("(a int, b text, c text[])", |Spi { memory }, table| {
        let matrix = memory.matrix(pg_sys::TEXTOID, &[2, 1], &[Some(memory.text("가")), None]);
        let row = table.shape.row(memory, [(0, Some((-1).into())), (2, Some(matrix))].into_iter());
        assert_eq!(row.spelled(), r#"(-1,,"{{가},{NULL}}")"#);
    });
}

fn a_value_is_identical_to_its_short_compressed_and_external_forms() {
    with_table("AS SELECT repeat('ab', n) FROM unnest('{1, 5000, 500000}'::int[]) n", |spi, _| {
        let (texts, mut matches) = ([1, 5000, 500_000].map(|count| spi.memory.text(&"ab".repeat(count))), Vec::new());
        let compare = |row: &[Option<Value>]| matches.push(texts.map(|text| text.is_identical(row[0].unwrap())));
        spi.prepare("TABLE made".into(), &[], Access::Any).query(&[], compare);
        assert_eq!(matches, [[true, false, false], [false, true, false], [false, false, true]]);
    });
}

fn a_number_is_an_error_wherever_a_text_is_expected() {
    with_table("(v text)", |spi, table| {
        let (memory, number) = (&spi.memory, Value::from(7_i64));
        let length = Function::new(memory, pg_sys::F_LENGTH_TEXT, [BaseType::TEXT]);
        let uses: [&dyn Fn() -> bool; 8] = [
            &|| number.str_in(memory).is_empty(),
            &|| number.as_bytes().is_empty(),
            &|| number.elements(memory).is_empty(),
            &|| memory.text("7").is_identical(number),
            &|| memory.array(pg_sys::TEXTOID, [number]).spelled().is_empty(),
            &|| table.shape.row(memory, [(0, Some(number))].into_iter()).spelled().is_empty(),
            &|| length.call(pg_sys::Oid::INVALID, [number]).is_none(),
            &|| spi.prepare("SELECT $1".into(), &[pg_sys::TEXTOID], Access::Any).run(&[Some(number)]) == 0,
        ];
        for misuse in uses {
            assert_eq!(catch(|| Ok(misuse())).unwrap_err().code, SqlState::DATATYPE_MISMATCH);
        }
        let misdeclared = Function::new(memory, pg_sys::F_LENGTH_TEXT, [BaseType::INT8]);
        assert!(catch(|| Ok(misdeclared.call(pg_sys::Oid::INVALID, [number]).is_none())).is_err());
    });
}

fn a_zone_applies_only_while_it_is_asked_to() {
    let offset = || Zone::of_session().offset_at(&WallTime { year: 2026, month: 7, day: 1, ..WallTime::default() });
    let before = offset();
    assert_eq!(Zone::named("America/New_York").unwrap().apply(offset), -4 * 3600);
    assert_eq!(Zone::fixed(19_800).apply(offset), 19_800);
    assert_eq!(offset(), before);
}
