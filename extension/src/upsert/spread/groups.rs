//! Hands rows to a statement on a spread table, one shard or chunk at a time. A join of all of them would have every
//! shard look for every key, and could lock no row.

use pgrx::pg_sys;

use super::{Engine, Spread};
use crate::base::sql_text::{list, quoted};
use crate::pg::spi::{Access, Statement};
use crate::pg::types::Type;
use crate::pg::{Oid, Value, memory, settings};
use crate::upsert::target::Target;

/// An array of the table's rows, and which of their columns a statement uses.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    pub rows: Value<'a>,
    /// The columns by which stored rows are matched: equal in both rows, or NULL in both. `carried` has the other
    /// columns that the statement needs.
    pub matched: &'a [usize],
    pub carried: &'a [usize],
    /// A `bytea` for each row, which becomes `s.changed`.
    pub changed: Option<Value<'a>>,
    pub access: Access,
}

impl<'a> Given<'a> {
    pub fn keys(rows: Value<'a>, matched: &'a [usize]) -> Self {
        Self { rows, matched, carried: &[], changed: None, access: Access::ByArguments }
    }
}

/// The pieces of SQL from which a group's statement is built.
pub struct Joining {
    /// The FROM item that gives the group's rows as `s`, with the column names of `Target::source`.
    pub source: String,
    /// A condition on `t` alone, by which the planner leaves out the other shards, chunks or children.
    pub narrowing: String,
    /// Only for Citus: the condition that each key column of `t` has a value that some given row has in that column.
    pub among: String,
    /// Whether the statement may lock rows.
    pub has_row_locks: bool,
}

/// The aggregates that make one group's arrays, which become parameters in that order.
struct Arrays {
    aggregates: Vec<String>,
    parameters_before: usize,
}

impl Arrays {
    /// Returns the placeholder, such as `$3`, by which the statement refers to the aggregate's result.
    fn add(&mut self, aggregate: String) -> String {
        self.aggregates.push(aggregate);
        format!("${}", self.parameters_before + self.aggregates.len())
    }

    fn collect(&mut self, expression: &str) -> String {
        self.add(format!("pg_catalog.array_agg({expression})"))
    }
}

impl Target<'_> {
    /// The column's type without its domains, whose constraints would refuse the NULLs that fill unused columns.
    fn base_type(&self, column: usize) -> Type<'_> {
        Type::new(self.memory, self.columns[column].attribute.base.oid(), -1)
    }

    pub fn holds_arrays(&self, column: usize) -> bool {
        self.base_type(column).element().is_some()
    }

    fn given_value(&self, column: usize) -> String {
        format!("s.c{column}::{}", self.base_type(column).name())
    }

    fn is_time(&self, column: usize) -> bool {
        [pg_sys::DATEOID, pg_sys::TIMESTAMPOID, pg_sys::TIMESTAMPTZOID].contains(&self.base_type(column).base().oid())
    }

    fn has_ranges(&self, column: usize) -> bool {
        let attribute = self.columns[column].attribute;
        let is_integer = [pg_sys::INT2OID, pg_sys::INT4OID, pg_sys::INT8OID].contains(&attribute.base.oid());
        attribute.is_not_null && (is_integer || self.is_time(column))
    }
}

impl Spread {
    /// The column that decides a row's shard or chunk, if the given rows can be grouped by it.
    fn grouping_column(self, target: &Target, given: Given) -> Option<usize> {
        self.column.filter(|column| given.matched.contains(column)).filter(|&column| match self.engine {
            Engine::Citus => !target.holds_arrays(column),
            _ => target.has_ranges(column),
        })
    }

    /// An SQL expression that is equal for the given rows of one shard or chunk.
    fn group_of(self, target: &Target, column: usize) -> String {
        let value = target.given_value(column);
        let Engine::Timescale { chunk_width } = self.engine else {
            let (table, shard) = (target.table.oid.to_u32(), "pg_catalog.get_shard_id_for_distribution_column");
            return format!("CASE WHEN {value} IS DISTINCT FROM NULL THEN {shard}('{table}', {value}) END");
        };
        let number = if target.is_time(column) { format!("pg_catalog.date_part('epoch', {value})") } else { value };
        format!("pg_catalog.floor({number} OPERATOR(pg_catalog./) {chunk_width}::pg_catalog.float8)")
    }

    fn joining(self, target: &Target, given: Given, arrays: &mut Arrays) -> Joining {
        let grouped_by = self.grouping_column(target, given);
        // Each of the source's columns, with its array and its cast.
        let mut outputs = vec![("number".to_owned(), arrays.collect("s.number"), String::new())];
        outputs.extend(given.changed.map(|_| ("changed".into(), arrays.collect("s.changed"), String::new())));
        let (mut narrowing, mut among) = (vec!["true".to_owned()], Vec::new());
        let is_used = |column: &usize| given.matched.contains(column) || given.carried.contains(column);
        for column in (0..target.columns.len()).filter(is_used) {
            let (kind, value) = (target.base_type(column), target.given_value(column));
            if target.holds_arrays(column) {
                // PostgreSQL has no array of arrays, so each value travels as text and is cast back.
                let texts = arrays.collect(&format!("{value}::pg_catalog.text"));
                outputs.push((format!("c{column}"), texts, format!("::{}", kind.name())));
                continue;
            }
            let (values, stored) = (arrays.collect(&value), format!("t.{}", quoted(target.name(column))));
            outputs.push((format!("c{column}"), values.clone(), String::new()));
            if self.engine == Engine::Citus {
                let part = target.key.parts.iter().find(|part| part.column == column);
                let is_among = part.map(|part| part.equality.is_among(&stored, &values));
                narrowing.extend(is_among.clone().filter(|_| grouped_by == Some(column)));
                among.extend(is_among);
            } else if given.matched.contains(&column) && target.has_ranges(column) {
                let ends = arrays.add(format!("ARRAY[pg_catalog.min({value}), pg_catalog.max({value})]"));
                narrowing.push(format!("{stored} OPERATOR(pg_catalog.>=) {ends}[1]"));
                narrowing.push(format!("{stored} OPERATOR(pg_catalog.<=) {ends}[2]"));
            }
        }
        let spans_shards = self.engine == Engine::Citus && self.column != grouped_by;
        // Citus allows the cast from text neither around unnest() nor in an assignment, so it gets its own subquery.
        let unnested =
            list(outputs.iter().map(|(name, array, _)| format!("pg_catalog.unnest({array}) AS {name}")), ", ");
        let cast = list(outputs.iter().map(|(name, _, cast)| format!("u.{name}{cast} AS {name}")), ", ");
        Joining {
            source: format!("(SELECT {cast} FROM (SELECT {unnested}) u OFFSET 0) s"),
            narrowing: narrowing.join(" AND "),
            among: among.join(" AND "),
            has_row_locks: self.has_row_locks && !spans_shards,
        }
    }

    /// Splits the given rows by shard or chunk. For each group, passes `run` the statement that `sql` builds and its
    /// arguments, which begin with `first`.
    pub fn each_group(
        self,
        target: &Target,
        given: Given,
        first: &[(Oid, Option<Value>)],
        sql: impl FnOnce(&Joining) -> String,
        mut run: impl FnMut(&Statement, &[Option<Value>]),
    ) {
        let mut arrays = Arrays { aggregates: Vec::new(), parameters_before: first.len() };
        let sql = sql(&self.joining(target, given, &mut arrays));
        let group = self.grouping_column(target, given).map(|column| self.group_of(target, column));
        let split = format!(
            "SELECT {} FROM {} WHERE {} {}",
            list(arrays.aggregates.into_iter(), ", "),
            target.source(if given.changed.is_some() { &["changed"] } else { &[] }),
            target.follows_columns(),
            group.map_or("HAVING pg_catalog.count(*) OPERATOR(pg_catalog.>) 0".into(), |group| {
                format!("GROUP BY {group} ORDER BY {group}")
            }),
        );
        let type_of = |value: &Option<Value>| value.expect("an array").base().oid();
        memory::scratch(|memory| {
            let whole: Vec<_> = [given.rows].into_iter().chain(given.changed).map(Some).collect();
            let split = target.spi.prepare(split, &Vec::from_iter(whole.iter().map(type_of)), Access::Any);
            let mut groups: Vec<Vec<_>> = Vec::new();
            let keep =
                |row: &[Option<Value>]| groups.push(row.iter().map(|array| Some(memory.copy((*array)?))).collect());
            settings::neutral(|| split.query(&whole, keep));
            for arrays in groups {
                let types: Vec<_> = first.iter().map(|(oid, _)| *oid).chain(arrays.iter().map(type_of)).collect();
                let arguments: Vec<_> = first.iter().map(|(_, value)| *value).chain(arrays).collect();
                let statement = target.spi.prepare(sql.clone(), &types, given.access);
                // Citus sends the values to its workers as text, which needs neutral settings. With other engines the
                // user's triggers run in this session, so as little as possible is overridden.
                let guard = if self.engine == Engine::Citus { settings::neutral } else { settings::with_array_nulls };
                guard(|| run(&statement, &arguments));
            }
        });
    }
}
