//! Guesses a table from sample records. A wrong `text` costs less than a wrong number, so doubt gives `text`.

use std::collections::{HashMap, HashSet};

use serde_json::json;
use serde_json::value::RawValue;

use crate::base::error::{Error, Result, SqlState};
use crate::pg::call::{Call, sql_function};
use crate::pg::{self, Value};
use crate::upsert::read::json::Json;
use crate::upsert::read::matching::loosely;

sql_function!("intake_guess_columns", guess_columns);

const MOST_COLUMNS: usize = 1600;
const MOST_KEY_COLUMNS: usize = 6;
/// Last words of names whose digits identify a thing and do not count it.
const IDENTIFIERS: [&str; 12] = ["id", "no", "key", "code", "cd", "ord", "seq", "sn", "number", "uuid", "bizno", "ym"];
const DATES: [&str; 5] = ["date", "dt", "ymd", "day", "de"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Boolean,
    Bigint,
    Numeric,
    Date,
    Timestamptz,
    Jsonb,
    Text,
}

impl Kind {
    /// `None` for a value that says nothing.
    fn of(value: Json, last_word: &str) -> Option<Self> {
        let text = value.text();
        let shape: String = text.trim().chars().take(40).map(|c| if c.is_ascii_digit() { '9' } else { c }).collect();
        let is_quoted = value.source().starts_with('"');
        let (whole, fraction) = text.trim().trim_start_matches(['-', '+']).split_once('.').unzip();
        let whole = whole.unwrap_or(text.trim().trim_start_matches(['-', '+']));
        let digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let is_grouped = whole.split(',').enumerate().all(|(at, group)| digits(group) && (at == 0 || group.len() == 3));
        let is_number = is_grouped && fraction.is_none_or(digits) && (whole == "0" || !whole.starts_with('0'));
        Some(match value.source().as_bytes()[0] {
            b'n' => return None,
            b't' | b'f' => Self::Boolean,
            b'[' | b'{' => Self::Jsonb,
            _ if shape.is_empty() => return None,
            _ if shape.len() == 10 && year_first::read(text.trim()).is_some_and(|date| date.time.is_empty()) => {
                Self::Date
            }
            _ if ["9999-99-99 99:99", "9999-99-99T99:99"].iter().any(|start| shape.starts_with(start))
                && shape[16..].chars().all(|c| "9:.+-Z".contains(c)) =>
            {
                Self::Timestamptz
            }
            _ if is_quoted && shape == "99999999" && DATES.contains(&last_word) => Self::Date,
            _ if is_quoted && (!is_number || IDENTIFIERS.contains(&last_word)) => Self::Text,
            _ if is_number && fraction.is_none() && whole.len() <= 18 => Self::Bigint,
            _ => Self::Numeric,
        })
    }

    fn join(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Bigint | Self::Numeric, Self::Bigint | Self::Numeric) => Self::Numeric,
            (Self::Date | Self::Timestamptz, Self::Date | Self::Timestamptz) => Self::Timestamptz,
            (Self::Jsonb, _) | (_, Self::Jsonb) => Self::Jsonb,
            _ => Self::Text,
        }
    }
}

/// Differs from the field only in case and underscores, so that the field finds it.
fn column_name(field: &str) -> String {
    let letters: Vec<char> = field.chars().collect();
    let mut name = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let before = letters[..at].last().copied().unwrap_or('_');
        let ends_acronym = before.is_uppercase() && letters.get(at + 1).is_some_and(|next| next.is_lowercase());
        if letter.is_uppercase() && (before.is_lowercase() || before.is_ascii_digit() || ends_acronym) {
            name.push('_');
        }
        name.extend(letter.to_lowercase());
    }
    name
}

struct Column<'a> {
    name: String,
    kind: Option<Kind>,
    /// By record, for those that give a value.
    values: HashMap<usize, &'a str>,
}

impl Column<'_> {
    fn last_word(&self) -> &str {
        self.name.rsplit('_').next().unwrap_or_default()
    }
}

fn survey<'a>(records: &[Json<'a>]) -> Vec<Column<'a>> {
    let (mut columns, mut places) = (Vec::<Column>::new(), HashMap::new());
    for (record, object) in records.iter().enumerate() {
        for (field, value) in object.members().unwrap_or_default().into_iter().filter(|(field, _)| !field.is_empty()) {
            let place = *places.entry(loosely(&field)).or_insert_with(|| {
                columns.push(Column { name: column_name(&field), kind: None, values: HashMap::new() });
                columns.len() - 1
            });
            let column = &mut columns[place];
            if let Some(kind) = Kind::of(value, column.last_word()) {
                column.kind = Some(column.kind.map_or(kind, |known| known.join(kind)));
                column.values.insert(record, value.source());
            }
        }
    }
    columns
}

/// A lone `id`, else the fewest identifiers that tell the records apart, else the first column that does.
/// An order number joins the number that it follows, though one page may not show the need.
fn propose_key(columns: &[Column], records: &[Json]) -> Vec<usize> {
    let wanted = records.iter().map(|record| record.source()).collect::<HashSet<_>>().len();
    let distinct = |key: &[usize]| {
        let values = |record| key.iter().map(|&column| columns[column].values[&record]).collect::<Vec<_>>();
        (0..records.len()).map(values).collect::<HashSet<_>>().len()
    };
    let usable = (0..columns.len()).filter(|&column| {
        columns[column].values.len() == records.len()
            && !matches!(columns[column].kind, Some(Kind::Jsonb | Kind::Boolean))
    });
    let mut identifiers: Vec<_> =
        usable.clone().filter(|&column| IDENTIFIERS.contains(&columns[column].last_word())).collect();
    identifiers.sort_by_key(|&column| columns[column].name != "id");
    let mut key = Vec::new();
    for column in identifiers.into_iter().take(100) {
        let is_order =
            key.last().is_some_and(|last| last + 1 == column) && ["ord", "seq"].contains(&columns[column].last_word());
        let longer = [&key[..], &[column]].concat();
        if key.len() < MOST_KEY_COLUMNS && (key.is_empty() || is_order || distinct(&longer) > distinct(&key)) {
            key = longer;
        }
    }
    if !key.is_empty() && distinct(&key) == wanted {
        // The first was taken on trust.
        if key.len() > 1 && !["ord", "seq"].contains(&columns[key[1]].last_word()) && distinct(&key[1..]) == wanted {
            key.remove(0);
        }
        return key;
    }
    usable.take(100).find(|&column| distinct(&[column]) == wanted).into_iter().collect()
}

/// A column that a rule feeds from a field takes that field's place, and any other is added.
fn apply_rules(columns: &mut Vec<Column>, rules: serde_json::Map<String, serde_json::Value>) {
    for (name, rule) in rules.into_iter().filter(|(_, rule)| rule.is_string() || rule.is_object()) {
        let field = rule.get("from").unwrap_or(&rule).as_str().unwrap_or(&name);
        let place = |wanted: &str| columns.iter().position(|column| loosely(&column.name) == loosely(wanted));
        let kind = match field {
            "$ordinal" => Some(Kind::Bigint),
            "$record" => Some(Kind::Jsonb),
            _ => rule.get("format").map(|_| Kind::Timestamptz),
        };
        match place(&name).or(place(field)) {
            Some(place) => (columns[place].kind, columns[place].name) = (kind.or(columns[place].kind), name),
            None => columns.push(Column { name, kind, values: HashMap::new() }),
        }
    }
}

fn guess_columns(call: &Call) -> Result<Option<Value>> {
    let text = call.required(0, "records")?.as_str(call);
    let records: Vec<&RawValue> = serde_json::from_str(text).map_err(|_| {
        Error::new(SqlState::INVALID_TEXT, "records is not a valid JSON array").hint("Pass an array of objects.")
    })?;
    let records: Vec<_> = records.into_iter().map(Json::from).collect();
    let mut columns = survey(&records);
    pg::check_for_interrupts();
    if !(1..=MOST_COLUMNS).contains(&columns.len()) {
        return Err(Error::invalid(format!("the records have {} fields", columns.len()))
            .hint(format!("A table needs from 1 to {MOST_COLUMNS}.")));
    }
    apply_rules(&mut columns, serde_json::from_str(&call.jsonb(2).unwrap_or_default()).unwrap_or_default());
    let given: Option<Vec<String>> = call.jsonb(1).and_then(|key| serde_json::from_str(&key).ok());
    let key = match given {
        None => propose_key(&columns, &records),
        Some(names) => {
            let place = |name: String| {
                let place =
                    columns.iter().position(|column| loosely(&column.name) == loosely(&name)).unwrap_or_else(|| {
                        columns.push(Column { name: String::new(), kind: None, values: HashMap::new() });
                        columns.len() - 1
                    });
                columns[place].name = name;
                place
            };
            names.into_iter().map(place).collect()
        }
    };
    let describe = |(place, column): (usize, &Column)| {
        let kind = format!("{:?}", column.kind.unwrap_or(Kind::Text)).to_lowercase();
        json!({"name": column.name, "type": kind, "key_place": key.iter().position(|&part| part == place)})
    };
    Ok(Some(Value::jsonb(&columns.iter().enumerate().map(describe).collect())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_always_finds_its_proposed_column() {
        let mut random = fastrand::Rng::with_seed(10);
        for _ in 0..3000 {
            let field: String =
                (0..8).map(|_| random.choice(['a', 'B', 'C', '_', '1', '가', ' ', 'É']).unwrap()).collect();
            assert_eq!(loosely(&column_name(&field)), loosely(&field));
        }
        assert_eq!(["bidNtceNo", "HTMLUrl", "pm10Value"].map(column_name), ["bid_ntce_no", "html_url", "pm10_value"]);
    }

    #[test]
    fn digits_are_a_number_only_where_nothing_is_lost() {
        let kind = |source, word| Kind::of(Json::well_formed(source), word);
        assert_eq!(kind(r#""000""#, "x"), Some(Kind::Text));
        assert_eq!(kind(r#""123""#, "no"), Some(Kind::Text));
        assert_eq!(kind(r#""1,5""#, "x"), Some(Kind::Text));
        assert_eq!(kind(r#""26,400,000""#, "amt"), Some(Kind::Bigint));
        assert_eq!(kind("123", "id"), Some(Kind::Bigint));
        assert_eq!(kind(r#""99.697""#, "rate"), Some(Kind::Numeric));
        assert_eq!(kind("12345678901234567890", "x"), Some(Kind::Numeric));
        assert_eq!(kind(r#""20260427""#, "ymd"), Some(Kind::Date));
        assert_eq!(kind(r#""2026-08-27 13:00:00""#, "dt"), Some(Kind::Timestamptz));
        assert_eq!(kind(r#""""#, "x"), None);
    }
}
