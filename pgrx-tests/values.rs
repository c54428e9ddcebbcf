#[pgrx::pg_schema]
mod tests {
    use pgrx::{pg_sys, pg_test};

    use crate::in_server::run;
    use crate::pg::Value;
    use crate::pg::clock::{WallTime, Zone};
    use crate::pg::spi::{Access, connect};
    use crate::pg::table::Table;
    use crate::pg::types::Type;

    fn table(name: &str, columns: &str) -> Table {
        run(&format!("CREATE TABLE {name} ({columns})")).unwrap();
        Table::open(Type::new(pg_sys::REGCLASSOID, -1).read(name).as_oid()).unwrap()
    }

    #[pg_test]
    fn rows_and_arrays_read_back_as_they_were_made() {
        let table = table("made", "a int, b text, c text[]");
        let matrix = Value::matrix(pg_sys::TEXTOID, &[2, 1], &[Some(Value::text("가")), None]);
        let row = table.shape.row([(0, Some((-1).into())), (2, Some(matrix))].into_iter());
        assert_eq!(row.spelled(table.shape.oid()), r#"(-1,,"{{가},{NULL}}")"#);
        table.close();
    }

    #[pg_test]
    fn a_value_is_identical_to_its_short_compressed_and_external_forms() {
        let table = table("stored", "v text");
        run("INSERT INTO stored SELECT repeat('ab', n) FROM unnest('{1, 5000, 500000}'::int[]) n").unwrap();
        let (layout, mut matches) = (table.shape.attributes[0].layout, Vec::new());
        let texts = [1, 5000, 500_000].map(|count| Value::text(&"ab".repeat(count)));
        let compare = |row: &[Option<Value>]| matches.push(texts.map(|text| layout.identical(text, row[0].unwrap())));
        connect(|spi| Ok(spi.prepare("TABLE stored".into(), &[], Access::Any).query(&[], compare))).unwrap();
        assert_eq!(matches, [[true, false, false], [false, true, false], [false, false, true]]);
        table.close();
    }

    #[pg_test]
    fn a_zone_applies_only_while_it_is_asked_to() {
        let offset = || Zone::of_session().offset_at(&WallTime { year: 2026, month: 7, day: 1, ..WallTime::default() });
        let before = offset();
        assert_eq!(Zone::named("America/New_York").unwrap().apply(offset), -4 * 3600);
        assert_eq!(Zone::fixed(19_800).apply(offset), 19_800);
        assert_eq!(offset(), before);
    }
}
