//! Names each field's column so that this field, and no other, matches it without a rule.

use std::collections::HashMap;

use crate::upsert::read::matching::{loosely, truncated};

const SYSTEM_COLUMNS: [&str; 6] = ["ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"];

/// Differs from the field only in case and underscores.
pub fn snake_case(field: &str) -> String {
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

/// `None` for a field that only a rule can give a column.
pub fn column_names(fields: &[&str]) -> Vec<Option<String>> {
    let mut alike: HashMap<String, usize> = HashMap::new();
    let mut cut_alike: HashMap<&str, usize> = HashMap::new();
    for field in fields {
        *alike.entry(loosely(field)).or_default() += 1;
        *cut_alike.entry(truncated(field)).or_default() += 1;
    }
    let name = |field: &&str| {
        let (snake, is_alone) = (snake_case(field), alike[&loosely(field)] == 1);
        let name = if is_alone && truncated(&snake) == snake { snake } else { truncated(field).into() };
        match SYSTEM_COLUMNS.contains(&&*name) {
            true => is_alone.then(|| name + "_"),
            false => (truncated(field) == *field || cut_alike[truncated(field)] == 1).then_some(name),
        }
    };
    fields.iter().map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::upsert::read::matching::{Seeker, feeds};

    #[test]
    fn each_field_finds_its_own_column_and_no_other() {
        let mut random = fastrand::Rng::with_seed(10);
        for _ in 0..3000 {
            let mut field = |_| -> String {
                let length = [1, 2, 3, 40][random.usize(..4)];
                (0..length).map(|_| random.choice(['a', 'A', 'C', '_', '1', '가', ' ', 'É']).unwrap()).collect()
            };
            let fields: std::collections::BTreeSet<_> = (0..8).map(&mut field).collect();
            let fields: Vec<_> = fields.iter().map(String::as_str).collect();
            let names: Vec<_> = column_names(&fields).into_iter().map(Option::unwrap).collect();
            let seekers: Vec<_> =
                names.iter().enumerate().map(|(column, name)| Seeker { column, name, by_rule: false }).collect();
            for (field, fed) in feeds(&fields, &seekers).unwrap().iter().enumerate() {
                assert_eq!(fed.iter().map(|feed| feed.column).collect::<Vec<_>>(), [field], "{fields:?}");
            }
        }
        assert_eq!(["bidNtceNo", "HTMLUrl", "pm10Value"].map(snake_case), ["bid_ntce_no", "html_url", "pm10_value"]);
    }
}
