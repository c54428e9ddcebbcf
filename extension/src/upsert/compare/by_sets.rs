//! Reads a Citus table with no join, which its coordinator and each worker plan a quarter faster. The statement asks
//! for every combination of the keys' parts, and the rows are matched to their records here.

use super::stored::Stored;
use crate::base::sql_text::{list, quoted};
use crate::pg::Value;
use crate::pg::memory::scratch;
use crate::upsert::convert::repeats::{key_order, order_against};
use crate::upsert::page::Page;
use crate::upsert::spread::Engine;
use crate::upsert::spread::groups::{Given, Joining};

/// Past this many combinations for each record, a join is cheaper.
const MOST_COMBINATIONS: usize = 4;

impl Page<'_> {
    fn has_few_combinations(&self, records: &[usize]) -> bool {
        let distinct = |slot: usize| {
            let mut values: Vec<_> = records.iter().map(|&record| self.key_part(record, slot)).collect();
            values.sort_by(|&left, &right| self.target.order(slot, left, right));
            values.dedup_by(|left, right| self.target.order(slot, *left, *right).is_eq());
            values.len()
        };
        self.key_slots().map(distinct).fold(1, usize::saturating_mul) <= records.len() * MOST_COMBINATIONS
    }

    /// Like `read_stored`, for records with distinct keys. Reads nothing and returns false unless this is a Citus
    /// table, its key has no arrays or NULLs, and the combinations are few.
    pub(super) fn read_by_sets(&self, records: &[usize], expressions: &str, mut each: impl FnMut(Stored)) -> bool {
        let (target, key) = (self.target, &self.inputs.fed[self.key_slots()]);
        let is_plain = || target.key.parts.iter().all(|part| !part.may_be_null && !target.holds_arrays(part.column));
        let spread = target.spread.filter(|spread| spread.engine == Engine::Citus);
        let Some(spread) = spread.filter(|_| is_plain() && !records.is_empty() && self.has_few_combinations(records))
        else {
            return false;
        };
        let mut sorted = records.to_vec();
        sorted.sort_by(|&left, &right| key_order(target, self.rows, left, right));
        let mut note = |row: &[Option<Value>]| {
            if let Ok(found) =
                sorted.binary_search_by(|&record| order_against(target, self.rows, record, |slot| row[slot]))
            {
                each(Stored { record: sorted[found], place: None, values: &row[key.len()..] });
            }
        };
        let names = list(key.iter().map(|&column| format!("t.{}", quoted(target.name(column)))), ", ");
        let sql =
            |joining: &Joining| format!("SELECT {names}{expressions} FROM {} t WHERE {}", target.rows(), joining.among);
        scratch(|memory| {
            spread.each_group(target, Given::keys(self.keys(memory, records), key), &[], sql, |statement, arguments| {
                statement.query(arguments, &mut note);
            })
        });
        true
    }
}
