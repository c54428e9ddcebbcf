//! Proposes a key. Under a wrong one later records overwrite others, so values that happen to differ are not enough:
//! the name must say that they identify the record.

use std::collections::HashSet;

use super::columns::{Column, Variables};
use super::kinds::Kind;
use super::names::snake_case;
use crate::upsert::read::columns::Source;
use crate::upsert::read::json::Json;
use crate::upsert::read::matching::{loosely, position};

/// Last words of a column's name that always mean an id, though perhaps that of something other than the record.
const IDENTITIES: [&str; 6] = ["id", "uuid", "guid", "pk", "rowid", "objectid"];
/// Last words of a column's name that may mean an id.
const NUMBERS: [&str; 8] = ["key", "code", "cd", "no", "number", "seq", "sn", "sku"];
/// Words which show that a number identifies something other than the record, as in `fax_no`.
const OTHER_THINGS: [&str; 18] = [
    "fax",
    "tel",
    "telephone",
    "phone",
    "mobile",
    "zip",
    "postal",
    "area",
    "country",
    "status",
    "type",
    "row",
    "rank",
    "page",
    "line",
    "sort",
    "version",
    "parent",
];
/// What records of many kinds belong to.
const OWNERS: [&str; 12] = [
    "user", "customer", "client", "member", "owner", "author", "account", "order", "shop", "store", "category", "group",
];
/// Last words of a number that counts the editions of another.
const EDITIONS: [&str; 2] = ["ord", "seq"];

pub struct Key {
    pub columns: Vec<usize>,
    pub notes: Vec<String>,
    /// Nothing but a name that is not the record's own id speaks for it, or a sample of one.
    pub is_guess: bool,
}

struct Survey<'a> {
    columns: &'a [Column<'a>],
    /// One of each set of records that are alike in everything.
    records: Vec<usize>,
}

/// A name's last word, and what comes before it.
fn split(name: &str) -> (String, String) {
    let snake = snake_case(name);
    let (stem, last) = snake.trim_end_matches('_').rsplit_once(|c: char| !c.is_alphanumeric()).unwrap_or(("", &snake));
    (stem.trim_matches(|c: char| !c.is_alphanumeric()).into(), last.into())
}

fn is_named_after(table: &str, stem: &str) -> bool {
    let (stem, table) = (loosely(stem), loosely(table));
    let plurals = [format!("{stem}s"), format!("{stem}es"), format!("{}ies", stem.trim_end_matches('y'))];
    !stem.is_empty() && (table == stem || plurals.contains(&table))
}

fn is_own_id(table: &str, column: &str) -> bool {
    let (stem, last) = split(column);
    IDENTITIES.contains(&&*last) && (stem.is_empty() || is_named_after(table, &stem))
}

impl<'a> Survey<'a> {
    fn new(columns: &'a [Column<'a>], records: &[Json]) -> Self {
        let mut seen = HashSet::new();
        Self { columns, records: (0..records.len()).filter(|&record| seen.insert(records[record].source())).collect() }
    }

    /// `None` where there is nothing that a key could hold.
    fn value(&self, column: usize, record: usize) -> Option<String> {
        if self.columns[column].rule.source == Source::Ordinal {
            return Some(record.to_string());
        }
        let value = self.columns[column].values.get(&record)?;
        (!value.source().starts_with(['n', 't', 'f', '[', '{']) && value.source() != "\"\"")
            .then(|| value.text().into())
    }

    fn tells_apart(&self, key: &[usize]) -> bool {
        let mut seen = HashSet::new();
        let values = |record| key.iter().map(|&column| self.value(column, record)).collect::<Option<Vec<_>>>();
        self.records.iter().all(|&record| values(record).is_some_and(|values| seen.insert(values)))
    }

    fn names(&self, key: &[usize]) -> String {
        key.iter().map(|&column| &*self.columns[column].name).collect::<Vec<_>>().join(", ")
    }

    /// Whether the column is named like a part of a key but has one value throughout, so the sample cannot tell.
    fn is_constant_number(&self, column: usize) -> bool {
        let (last, first) =
            (split(&self.columns[column].name).1, self.records.first().and_then(|&record| self.value(column, record)));
        (EDITIONS.contains(&&*last) || last == "no")
            && first.is_some()
            && self.records.iter().all(|&record| self.value(column, record) == first)
    }

    /// Its values only count the records off, up or down.
    fn is_rank(&self, column: usize) -> bool {
        let number = |&record: &usize| self.value(column, record)?.parse::<i64>().ok();
        let Some(numbers) = self.records.iter().map(number).collect::<Option<Vec<_>>>() else { return false };
        numbers.len() > 1 && numbers.windows(2).all(|pair| pair[0].abs_diff(pair[1]) == 1)
    }

    /// The keys that the columns' names suggest, best first. If a name such as `id` clearly means the record's own id,
    /// no other kind is considered.
    fn candidates(&self, table: &str, among: &[usize]) -> Vec<Vec<usize>> {
        let words: Vec<_> = self.columns.iter().map(|column| split(&column.name)).collect();
        let (stem, last) = (|column: usize| &*words[column].0, |column: usize| &*words[column].1);
        let those = |fits: &dyn Fn(usize) -> bool| among.iter().copied().filter(|&it| fits(it)).collect::<Vec<_>>();
        let is_identity = |column| IDENTITIES.contains(&last(column));
        let is_own = |column| is_named_after(table, stem(column));
        let is_number = |column| {
            NUMBERS.contains(&last(column))
                && !(["no", "number", "seq", "sn"].contains(&last(column))
                    && stem(column).is_empty()
                    && self.is_rank(column))
        };
        // A plural says what the records are, so that the `customer_id` of `orders` is not their own.
        let is_owner = |word| table.ends_with('s') && OWNERS.contains(&word);
        let is_of_other = |column| stem(column).split('_').any(|word| OTHER_THINGS.contains(&word) || is_owner(word));
        let with_edition = |column| {
            let is_edition = |other| other != column && stem(other) == stem(column) && EDITIONS.contains(&last(other));
            [vec![column], those(&|other| !stem(column).is_empty() && is_edition(other))].concat()
        };

        let mut own = those(&|column| is_own_id(table, &self.columns[column].name));
        own.sort_by_key(|&column| (last(column) != "id", !stem(column).is_empty()));
        if !own.is_empty() {
            return own.into_iter().map(|column| vec![column]).collect();
        }
        let identities = those(&|column| is_identity(column) && !is_of_other(column));
        let numbers = those(&|column| is_number(column) && (is_own(column) || !is_of_other(column)));
        let first = among.iter().copied().find(|&column| !self.columns[column].name.starts_with(['@', '_', '$']));
        let is_lone = |column| identities.iter().all(|&other| other == column || !self.tells_apart(&[other]));
        let named = numbers.iter().filter(|&&column| is_own(column) || with_edition(column).len() > 1);
        let bare = numbers.iter().filter(|&&column| stem(column).is_empty());
        let lone = identities.first().filter(|&&column| is_lone(column));
        let leading = first.iter().filter(|column| numbers.contains(column) && is_lone(**column));
        named.chain(lone).chain(bare).chain(leading).map(|&column| with_edition(column)).collect()
    }

    /// A file's readings are often one for each thing and day.
    fn dated(&self, keys: Vec<Vec<usize>>) -> Vec<Vec<usize>> {
        let is_time =
            |column: &usize| matches!(self.columns[*column].inferred, Some((Kind::Date | Kind::Timestamptz, _)));
        let times = Vec::from_iter((0..self.columns.len()).filter(is_time));
        let is_of_thing = |key: &Vec<usize>| times.len() == 1 && !split(&self.columns[key[0]].name).0.is_empty();
        keys.into_iter().filter(is_of_thing).map(|key| [key, times.clone()].concat()).collect()
    }

    /// The columns that say which partition a record is of: by a rule, or as a field with the partition's value.
    fn partition_columns(&self, variables: &Variables) -> Vec<usize> {
        let is_of_partition = |column: usize| match &self.columns[column].rule.source {
            Source::Variable(name) => !["{page}", "{offset}", "{cursor}", "{size}"].contains(&&**name),
            Source::Namesake | Source::Field(..) => {
                variables.iter().any(|(name, value)| self.echoes(column, name, *value))
            }
            _ => false,
        };
        (0..self.columns.len()).filter(|&column| is_of_partition(column)).collect()
    }

    fn echoes(&self, column: usize, variable: &str, value: Json) -> bool {
        let Some(part) = variable.strip_prefix("partition") else { return false };
        let (name, value) = (&self.columns[column].name, value.text());
        let last = split(name).1;
        // A small number is easily matched by chance, and a record moves from one state to another.
        let is_meant = loosely(name) == loosely(part.trim_start_matches('.'))
            || IDENTITIES.contains(&&*last)
            || NUMBERS.contains(&&*last)
            || value.parse::<f64>().is_err();
        is_meant
            && !["state", "status"].contains(&&*last)
            && self.records.iter().all(|&record| self.value(column, record).as_deref() == Some(&value))
    }
}

impl Key {
    /// Adds any column that the records lack.
    pub fn given(names: Vec<String>, columns: &mut Vec<Column>, records: &[Json]) -> Self {
        let place = |name: String| {
            let place = position(columns.iter().map(|column| &*column.name), &name).unwrap_or_else(|| {
                columns.push(Column::new(String::new()));
                let place = columns.len() - 1;
                columns[place].is_in_sample = records.is_empty();
                place
            });
            (columns[place].name, columns[place].is_asked_for) = (name, true);
            place
        };
        let key: Vec<_> = names.into_iter().map(place).collect();
        let has_link = key.iter().any(|&column| matches!(columns[column].rule.source, Source::Parent(_)));
        let has_digest = key.iter().any(|&column| matches!(columns[column].rule.source, Source::Digest(_)));
        let note = match has_link || has_digest || Survey::new(columns, records).tells_apart(&key) {
            true => "The key is the one that was given.",
            false => "The key that was given is missing or repeats in these records, so some would be lost.",
        };
        Self { columns: key, notes: vec![note.into()], is_guess: false }
    }

    /// A child's key is its link and its own id, which may well count only within the parent. `None` if it has no id.
    pub fn of_child(table: &str, columns: &[Column], records: &[Json], parents: &[usize]) -> Option<Self> {
        let survey = Survey { columns, records: (0..records.len()).collect() };
        let link: Vec<_> =
            (0..columns.len()).filter(|&at| matches!(columns[at].rule.source, Source::Parent(_))).collect();
        let is_own_id = |&column: &usize| {
            let (stem, last) = split(&columns[column].name);
            let mut seen = HashSet::new();
            let is_new =
                |record| survey.value(column, record).is_some_and(|value| seen.insert((parents[record], value)));
            IDENTITIES.contains(&&*last)
                && (stem.is_empty() || loosely(table).trim_end_matches('s').ends_with(&loosely(&stem)))
                && !columns[column].values.is_empty()
                && (0..records.len()).all(is_new)
        };
        let own = (0..columns.len()).find(is_own_id)?;
        let note = format!("The key rests on the name of {}, which never repeats within a parent.", columns[own].name);
        Some(Self { columns: [link, vec![own]].concat(), notes: vec![note], is_guess: false })
    }

    pub fn propose(table: &str, columns: &[Column], records: &[Json], variables: &Variables) -> Self {
        let survey = Survey::new(columns, records);
        let (partition, count) = (survey.partition_columns(variables), survey.records.len());
        let with_source = |fits: fn(&Source) -> bool| {
            (0..columns.len())
                .filter(|at| fits(&columns[*at].rule.source) && !partition.contains(at))
                .collect::<Vec<_>>()
        };
        let fields = with_source(|source| matches!(source, Source::Namesake | Source::Field(..)));
        // One request for each item: the partition is the record.
        let whole = (count == 1 && !partition.is_empty()).then(Vec::new);
        let is_item = partition.iter().any(|&column| split(&columns[column].name) == (String::new(), "id".into()));
        let candidates = (whole.clone().filter(|_| is_item).into_iter())
            .chain(survey.candidates(table, &fields))
            .chain(survey.dated(survey.candidates(table, &fields)))
            .chain(with_source(|source| *source == Source::Ordinal).into_iter().map(|column| vec![column]))
            .chain(whole);
        let Some(own) = candidates.into_iter().find(|key| survey.tells_apart(key)) else {
            let distinct: Vec<_> = fields.into_iter().filter(|&column| survey.tells_apart(&[column])).take(8).collect();
            let mut notes =
                vec!["No key is proposed. Name the columns that identify a record: key = [\"...\"].".into()];
            notes.push(r#"If nothing does, write columns.digest = "$digest"."#.into());
            if !distinct.is_empty() {
                notes.push(format!(
                    "In {count} record(s) these never repeat, perhaps by chance: {}.",
                    survey.names(&distinct)
                ));
            }
            return Self { columns: Vec::new(), notes, is_guess: false };
        };
        let mut notes = Vec::new();
        if !own.is_empty() {
            notes.push(format!(
                "The key rests on the name of {}, which never repeats in {count} record(s).",
                survey.names(&own)
            ));
        }
        if own.iter().any(|&column| !split(&columns[column].name).0.is_empty()) {
            notes.push("Make sure that the source never repeats it, as it would if it were another thing's.".into());
        }
        let is_unused = |column: &usize| !own.contains(column) && survey.is_constant_number(*column);
        let unused: Vec<_> = fields.iter().copied().filter(is_unused).take(8).collect();
        if !unused.is_empty() && count > 1 {
            notes.push(format!("These have one value so far, and may belong in the key: {}.", survey.names(&unused)));
        }
        if !partition.is_empty() {
            notes.push(format!("{} tells one partition's records from another's.", survey.names(&partition)));
        } else if variables.iter().any(|(name, _)| name.starts_with("partition")) {
            notes.push("If two partitions may use the same key, add a column with { value = \"{partition}\" }.".into());
        }
        let key = [partition, own].concat();
        let is_guess = !key.iter().any(|&column| is_own_id(table, &columns[column].name));
        Self { columns: key, notes, is_guess }
    }
}
