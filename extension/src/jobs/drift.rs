//! Drift: a field that is new, and a column that was fed before and no longer is.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::settings::Reader;
use crate::pg::clock::Moment;
use crate::pg::error::{Error, Result, SqlState, excerpt};
use crate::upsert::convert::habits::Habit;
use crate::upsert::convert::rows::{Cell, Empty};
use crate::upsert::page::Page;
use crate::upsert::read::columns::Source;
use crate::upsert::read::matching::{flattened, loosely};

/// Some sources use data for names, and never run out of new ones.
const MOST_NAMES: usize = 1000;
const LONGEST_NAME: usize = 200;
/// A field that only some records have is missing after this many without it, or ten times its longest gap.
const SHORTEST_GAP: u64 = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    Notice,
    Ignore,
    Fail,
}

#[derive(Clone, Copy)]
pub struct Policies {
    pub new: Policy,
    pub missing: Policy,
}

impl Policies {
    pub fn read(reader: &mut Reader) -> Result<Self> {
        let choices = [("notice", Policy::Notice), ("ignore", Policy::Ignore), ("fail", Policy::Fail)];
        Ok(Self {
            new: reader.choice("on_new_field", &choices)?,
            missing: reader.choice("on_missing_field", &choices)?,
        })
    }
}

/// What is known of a table's fields. It is stored, so a new member needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fields {
    /// Those that feed no column, and were there from the start or have been accepted.
    known: BTreeSet<String>,
    /// Those whose values were not stored, since nothing asked for them. 0.2.0 did not note them.
    dropped: Option<BTreeSet<String>>,
    /// The columns that every record has fed.
    always: BTreeSet<String>,
    sometimes: BTreeMap<String, Gaps>,
    /// These two are the drift, each name with the time at which it was noticed.
    new: BTreeMap<String, String>,
    missing: BTreeMap<String, String>,
    /// The columns that any record has ever fed.
    fed: BTreeSet<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_had_commas: bool,
    /// When the brake on clearing last held a column's values, and when that was accepted, for "" of all columns. Both
    /// last until the job next completes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    held: BTreeMap<String, i64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    released: BTreeMap<String, i64>,
}

impl Fields {
    /// `fed`, which those from 0.2.0 lack.
    pub fn into_fed(self) -> BTreeSet<String> {
        self.fed.into_iter().chain(self.always).chain(self.sometimes.into_keys()).collect()
    }

    /// Whether a field that was dropped is now wanted. One that is wanted and yet `unknown`, as when another takes
    /// its column, is not noted, or it would be regained on every page.
    fn note_dropped(&mut self, unknown: &[String], is_wanted: impl Fn(&str) -> bool) -> bool {
        let dropped = self.dropped.get_or_insert_with(|| {
            let is_fed = |field: &str| self.fed.iter().any(|column| loosely(column) == loosely(field));
            self.known.iter().chain(self.new.keys()).filter(|field| !is_fed(field)).cloned().collect()
        });
        let regained = dropped.extract_if(.., |field| is_wanted(field)).count();
        for field in unknown.iter().filter(|field| field.len() <= LONGEST_NAME) {
            if dropped.len() < MOST_NAMES && !dropped.contains(field) && !is_wanted(field) {
                dropped.insert(field.clone());
            }
        }
        regained > 0
    }
}

/// What the brake on clearing knows of a column.
pub enum Standing {
    AlwaysFed,
    SometimesFed,
    Held,
    Released,
}

/// The current and the longest run of records that lacked a field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Gaps {
    present: u64,
    longest: u64,
}

/// What a page has shown.
#[derive(Default)]
pub struct Observation {
    /// Only if the page changes them.
    pub fields: Option<Fields>,
    /// One that earlier records had in vain now has a column.
    pub has_regained_a_field: bool,
}

pub struct Watch {
    fields: Option<Fields>,
    is_learning: bool,
    completed_at: Option<Moment>,
    now: Moment,
}

/// How many of a page's records feed a column, and how many do not.
struct Presence<'a> {
    column: &'a str,
    with: u64,
    without: u64,
}

impl Watch {
    fn noticed_at(&self) -> String {
        jiff::Timestamp::from_microsecond(self.now.0).unwrap_or_default().to_string()
    }

    /// What comes until the job has once completed is the baseline. A job that never completes has a week.
    pub fn new(fields: Option<Fields>, since: Option<Moment>, completed_at: Option<Moment>, now: Moment) -> Self {
        let has_learned = |since| completed_at > Some(since) || now - since > Duration::from_hours(7 * 24);
        let fields = fields.map(|it| if it.fed.is_empty() { Fields { fed: it.clone().into_fed(), ..it } } else { it });
        Self { fields, is_learning: !since.is_some_and(has_learned), completed_at, now }
    }

    pub fn fed(&self) -> Option<&BTreeSet<String>> {
        self.fields.as_ref().map(|fields| &fields.fed)
    }

    pub fn has_had_commas(&self) -> bool {
        self.fields.as_ref().is_some_and(|fields| fields.has_had_commas)
    }

    fn lasts(&self, at: &i64) -> bool {
        self.completed_at <= Some(Moment(*at))
    }

    pub fn standing(&self, column: &str) -> Standing {
        let has = |times: &BTreeMap<String, i64>, name| times.get(name).is_some_and(|at| self.lasts(at));
        match &self.fields {
            Some(fields) if has(&fields.released, column) || has(&fields.released, "") => Standing::Released,
            Some(fields) if has(&fields.held, column) => Standing::Held,
            Some(fields) if fields.always.contains(column) => Standing::AlwaysFed,
            _ => Standing::SometimesFed,
        }
    }

    /// `observed` is what `observe` gave.
    pub fn holding(&self, observed: Option<Fields>, columns: &[String]) -> Option<Fields> {
        if columns.is_empty() {
            return observed;
        }
        let mut fields = observed.or(self.fields.clone()).unwrap_or_default();
        for column in columns {
            fields.held.insert(column.clone(), self.now.0);
            fields.missing.entry(column.clone()).or_insert_with(|| self.noticed_at());
        }
        Some(fields)
    }

    pub fn observe(&self, page: &Page, policies: Policies) -> Result<Observation> {
        let mut fields = self.fields.clone().unwrap_or_default();
        let presences: Vec<_> = (0..page.target.columns.len()).filter_map(|column| presence(page, column)).collect();
        let (wanted, spoken_for) = (LazyCell::new(|| wanted_fields(page)), LazyCell::new(|| page.inputs.spoken_for()));
        let is_wanted = |field: &str| wanted.contains(&loosely(field));
        let has_regained_a_field = fields.note_dropped(&page.rows.unknown_fields, is_wanted);
        fields.new.retain(|field, _| !is_wanted(field) && !spoken_for.contains(&loosely(field)));
        fields.has_had_commas |= page.rows.habits.values().any(|&habit| habit == Habit::Comma);
        self.note_unknown(&mut fields, &page.rows.unknown_fields);
        self.note_presences(&mut fields, &presences);
        let table = &page.target.table.name;
        apply(policies.new, &mut fields.new, |field| {
            format!("field \"{field}\" is new, and table {table} has no column for it")
        })?;
        apply(policies.missing, &mut fields.missing, |column| {
            format!("no field feeds column \"{column}\" of table {table} any more")
        })?;
        let has_changed = self.fields.as_ref().map_or(page.inputs.records.len() > 0, |before| *before != fields);
        Ok(Observation { fields: has_changed.then_some(fields), has_regained_a_field })
    }

    fn note_unknown(&self, fields: &mut Fields, unknown: &[String]) {
        for field in unknown.iter().filter(|field| field.len() <= LONGEST_NAME) {
            if self.is_learning && fields.known.len() < MOST_NAMES {
                fields.known.insert(field.clone());
            } else if !self.is_learning && !fields.known.contains(field) && fields.new.len() < MOST_NAMES {
                fields.new.entry(field.clone()).or_insert_with(|| self.noticed_at());
            }
        }
    }

    /// `presences` has each column that a field could feed.
    fn note_presences(&self, fields: &mut Fields, presences: &[Presence]) {
        let columns: BTreeSet<_> = presences.iter().map(|presence| presence.column).collect();
        fields.always.retain(|column| columns.contains(&**column));
        fields.sometimes.retain(|column, _| columns.contains(&**column));
        fields.missing.retain(|column, _| columns.contains(&**column));
        fields.fed.retain(|column| columns.contains(&**column));
        [&mut fields.held, &mut fields.released].into_iter().for_each(|times| times.retain(|_, at| self.lasts(at)));
        for &Presence { column, with, without } in presences {
            if with > 0 && !fields.fed.contains(column) {
                fields.fed.insert(column.to_owned());
            }
            let was_missing = with > 0 && fields.missing.remove(column).is_some();
            let is_always = fields.always.contains(column);
            let is_missing = match fields.sometimes.get_mut(column) {
                Some(gaps) if with > 0 => {
                    *gaps = Gaps { present: 0, longest: gaps.longest.max(gaps.present) };
                    false
                }
                Some(_) if fields.missing.contains_key(column) => true,
                Some(gaps) => {
                    gaps.present += without;
                    gaps.present > SHORTEST_GAP.max(gaps.longest * 10)
                }
                None if with > 0 && without == 0 && !was_missing => {
                    fields.always.insert(column.to_owned());
                    false
                }
                None if with > 0 || is_always && without > 0 && self.is_learning => {
                    fields.always.remove(column);
                    fields.sometimes.insert(column.to_owned(), Gaps::default());
                    false
                }
                None => is_always && without > 0,
            };
            if is_missing && !self.is_learning {
                fields.missing.entry(column.to_owned()).or_insert_with(|| self.noticed_at());
            }
        }
    }
}

fn apply(policy: Policy, drift: &mut BTreeMap<String, String>, say: impl Fn(&str) -> String) -> Result<()> {
    match (policy, drift.keys().next()) {
        (Policy::Ignore, _) => drift.clear(),
        (Policy::Fail, Some(name)) => {
            return Err(Error::new(SqlState::UNDEFINED_COLUMN, say(&excerpt(name)))
                .hint("Change the table as pg-intake preview --sql suggests, or call intake.accept_drift."));
        }
        _ => {}
    }
    Ok(())
}

fn presence<'a>(page: &'a Page, column: usize) -> Option<Presence<'a>> {
    page.target.columns[column].source.is_field().then_some(())?;
    let mut presence = Presence { column: page.target.name(column), with: 0, without: 0 };
    let Some(slot) = page.inputs.slot(column) else {
        return Some(Presence { without: page.rows.whole().count() as u64, ..presence });
    };
    let is_nested = page.inputs.is_nested(column);
    for record in page.rows.whole() {
        match page.rows.cells(record)[slot] {
            Cell::Empty(Empty::Absent) => presence.without += 1,
            // Below a null every name is null, whether the source still uses it or not.
            Cell::Empty(Empty::Null) if is_nested => {}
            Cell::Empty(Empty::Null) | Cell::Value(_) => presence.with += 1,
        }
    }
    Some(presence)
}

/// The loose names of the fields that would feed a column. The page need not have them.
fn wanted_fields(page: &Page) -> HashSet<String> {
    let mut wanted = HashSet::new();
    for column in &page.target.columns {
        let name = &column.attribute.name;
        match &column.source {
            Source::Field(field, path) => wanted.extend([loosely(field), flattened(field, path)]),
            Source::Namesake => {
                let starts =
                    name.match_indices('_').filter(|_| page.target.shaping.flatten).map(|(end, _)| &name[..end]);
                wanted.extend(starts.chain([&**name]).map(loosely));
            }
            _ => {}
        }
    }
    wanted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_that_some_records_lack_is_missing_only_once_it_has_stopped() {
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..300 {
            let (share, mut fields) = ([1.0, 0.9, 0.3, 0.05][random.usize(..4)], Fields::default());
            let mut page = |fields: &mut Fields, share: f64, is_learning| {
                let records = random.u64(1..50);
                let with = (0..records).filter(|_| random.f64() < share).count() as u64;
                let watch = Watch { fields: None, is_learning, completed_at: None, now: Moment(0) };
                watch.note_presences(fields, &[Presence { column: "note", with, without: records - with }]);
                !fields.missing.is_empty()
            };
            assert!((0..200).all(|number| !page(&mut fields, share, number < 20)));
            let noticed = (1..500).find(|_| page(&mut fields, 0.0, false));
            assert!(if share == 1.0 { noticed == Some(1) } else { noticed > Some(1) }, "{share} {noticed:?}");
            assert!(page(&mut fields, 0.0, false) && !page(&mut fields, 1.0, false));
        }
    }
}
