//! `intake.suggest_table`.

use serde_json::json;

use super::*;

fn propose(db: &mut Database, table: &str, records: &Value, arguments: &str) -> String {
    let comma = if arguments.is_empty() { "" } else { ", " };
    db.run(&format!("SELECT intake.suggest_table('{table}', {}{comma}{arguments})", literal(&records.to_string())))
}

fn random_value(random: &mut fastrand::Rng, kind: u8) -> String {
    let digits =
        |random: &mut fastrand::Rng, most| (0..random.usize(1..most)).map(|_| random.digit(10)).collect::<String>();
    let pick = |random: &mut fastrand::Rng, options: &[&str]| options[random.usize(..options.len())].to_owned();
    match kind {
        0 => format!("\"{}{}\"", pick(random, &["", "0", "00", "+", "-", "+82"]), digits(random, 12)),
        1 => format!("\"{}\"", random.u32(10_000..99_999)),
        2 => format!("\"{}.{}0\"", digits(random, 4), digits(random, 4)),
        3 => (random.i64(..) >> random.u32(..64)).to_string(),
        4 => format!("{}{}.{}", random.u8(1..), digits(random, 25), digits(random, 25)),
        5 => format!("{}{}", random.u8(1..), digits(random, 25)),
        6 => format!("\"2024-{:02}-{:02}\"", random.u8(..14), random.u8(..33)),
        7 => format!("\"2024-08-18T{:02}:30:00.{}+09:00\"", random.u8(..25), digits(random, 10)),
        8 => random.bool().to_string(),
        9 => pick(random, &["[1, \"a\"]", "{\"a\": {}}", "[]"]),
        _ => json!(pick(random, &["1,200", " 12 ", " ", "true", "1e5", "NaN", "20240818", "2024.8.18", "가'\"\\\n"]))
            .to_string(),
    }
}

#[test]
fn a_proposed_table_stores_every_value_without_change() {
    let (mut db, mut random) = (Database::new(""), fastrand::Rng::with_seed(44));
    let long = "낙찰".repeat(15);
    let mut names =
        ["p", "P", "userId", "user_id", "USERID", "zip", "xmin", "order", "a b", "-- \"x\"\n", "_", "__", &long];
    for _ in 0..150 {
        random.shuffle(&mut names);
        let fields: Vec<_> = names[..6]
            .iter()
            .map(|name| (json!(name), random.u8(..11), random.u8(..11), random.u8(..3) == 0))
            .collect();
        let records: Vec<_> = (0..random.usize(1..6))
            .map(|id| {
                let members = fields.iter().map(|(name, kind, other, is_mixed)| {
                    let kind = if *is_mixed && random.bool() { *other } else { *kind };
                    format!(
                        "{name}: {}",
                        if random.u8(..8) == 0 { "null".into() } else { random_value(&mut random, kind) }
                    )
                });
                format!("{{\"id\": {id}, {}}}", members.collect::<Vec<_>>().join(", "))
            })
            .collect();
        let records = format!("[{}]", records.join(","));
        let proposal = db.run(&format!("SELECT intake.suggest_table('t', {})", literal(&records)));
        db.run(&format!("SET client_min_messages = warning; DROP TABLE IF EXISTS t; {proposal}"));
        assert_eq!(db.upsert_with(&records, "").0["unknown_fields"], json!([]), "{proposal}");
        // The columns are in the order of the fields. A time is the same if it is the same instant.
        let changed = db.run(&format!(
            "SELECT given.key, given.value, stored.value
             FROM json_array_elements({}) record JOIN t ON t.id = (record ->> 'id')::int,
                 json_each(record) WITH ORDINALITY given
                 JOIN json_each(to_json(t)) WITH ORDINALITY stored USING (ordinality)
                 JOIN pg_attribute a ON (a.attrelid, a.attnum) = ('t'::regclass, ordinality)
             WHERE CASE a.atttypid
                 WHEN 'jsonb'::regtype THEN given.value::jsonb <> stored.value::jsonb
                 WHEN 'timestamptz'::regtype THEN given.value::text ~ '[.][0-9]{{7}}'
                     OR (given.value #>> '{{}}')::timestamptz IS DISTINCT FROM (stored.value #>> '{{}}')::timestamptz
                 ELSE given.value #>> '{{}}' IS DISTINCT FROM stored.value #>> '{{}}' END",
            literal(&records)
        ));
        assert_eq!(changed, "", "{proposal}");
    }
}

#[test]
fn doubt_gives_text_and_names_the_narrower_type() {
    let mut db = Database::new("");
    let records = json!([{"id": 1, "zip": "90210", "tel": "+821012345678", "p": 1, "P": 2, "geo": {"lat": 37.5}, "day": "18/08/2024", "x": 1}]);
    let rules = r#"columns => '{"lat": "/geo/lat", "city": "geo.city", "day": {"format": "%d/%m/%Y"}, "x": false}'"#;
    let proposal = propose(&mut db, "t", &records, rules);
    let words = proposal.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        r#"zip text, -- "90210"; or bigint, which drops a leading 0 or +"#,
        "tel text,",
        "p bigint,",
        r#""P" bigint,"#,
        "lat numeric, -- 37.5",
        r#"day date, -- "18/08/2024" is stored as 2024-08-18"#,
        r#"write "/geo/city""#,
        "x text, -- its rule gives it no value",
    ] {
        assert!(words.contains(expected), "{expected}\n{proposal}");
    }
}

#[test]
fn a_key_is_proposed_only_where_names_and_values_agree() {
    let mut db = Database::new("");
    let shop = r#"columns => '{"shop": {"variable": "s"}}', variables => '{"s": "a"}'"#;
    // Each field has a value that differs, one that is the same (=), or one that counts off (#).
    for (table, fields, arguments, key) in [
        ("t", "date id", "", "id"),
        ("t", "date id=", "", ""),
        ("t", "date id= customer_id", "", ""),
        ("t", "name fax_no", "", ""),
        ("t", "fax_no name", "", ""),
        ("t", "rank# name", "", ""),
        ("t", "no# title", "", ""),
        ("t", "row_id# title", "", ""),
        ("t", "name room_no", "", ""),
        ("t", "id#", "", "id"),
        ("t", "name _id", "", "_id"),
        ("t", "title number", "", "number"),
        ("t", "customer_id invoice_id", "", ""),
        ("orders", "customer_id amount", "", ""),
        ("logs", "rowid# user_id", "", "rowid"),
        ("invoices", "customer_id invoice_id", "", "invoice_id"),
        ("public.countries", "name countryCode", "", "country_code"),
        ("t", "ProductID SupplierID=", "", "product_id"),
        ("t", "bizNo bidNtceNo bidNtceOrd=", "", "bid_ntce_no, bid_ntce_ord"),
        ("t", "id", shop, "shop, id"),
        ("t", "shop= id", r#"variables => '{"partition.shop": 7}'"#, "shop, id"),
        ("t", "version= id", r#"variables => '{"partition": 7}'"#, "id"),
        (
            "t",
            "text",
            r#"columns => '{"shop": {"variable": "s"}, "n": "$ordinal"}', variables => '{"s": 1}'"#,
            "shop, n",
        ),
        ("t", "date name", "key => '{date}'", "date"),
    ] {
        let member = |field: &str, record: u64| {
            let value = if field.ends_with('=') {
                7
            } else if field.ends_with('#') {
                250 - record
            } else {
                record * record * 37
            };
            (field.trim_end_matches(['=', '#']).to_owned(), json!(value))
        };
        let records = (1..=20).map(|record| fields.split(' ').map(|field| member(field, record)).collect::<Vec<_>>());
        let spell = |members: Vec<(String, Value)>| {
            members.iter().map(|(name, value)| format!("\"{name}\": {value}")).collect::<Vec<_>>().join(", ")
        };
        let records = format!("[{{{}}}]", records.map(spell).collect::<Vec<_>>().join("}, {"));
        let comma = if arguments.is_empty() { "" } else { ", " };
        let proposal = db.run(&format!("SELECT intake.suggest_table('{table}', '{records}'{comma}{arguments})"));
        let proposed = proposal.split("PRIMARY KEY (").nth(1).map_or("", |rest| rest.split(')').next().unwrap());
        assert_eq!(proposed, key, "{proposal}");
        assert_eq!(proposal.contains("No key is proposed"), key.is_empty());
        db.run(&format!("BEGIN; {proposal} ROLLBACK"));
    }
    let repeating = propose(&mut db, "t", &json!([{"a": 1, "b": 1}, {"a": 1, "b": 2}]), "key => '{a}'");
    assert!(repeating.contains("missing or repeats"), "{repeating}");
}
