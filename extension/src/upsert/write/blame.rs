//! What it means that one record cannot be written: a bad record, a lost race, or a fault of the table.

use pgrx::pg_sys;

use super::{MOST_RACES, Writer};
use crate::pg::catch::{Ending, snapshot_is_fixed, subtransaction};
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::spi::Access;
use crate::pg::{Value, memory};
use crate::upsert::bad_record::BadRecord;
use crate::upsert::convert::rows::Fate;
use crate::upsert::page::Page;

/// How often to retry a record whose key clashes with a row that cannot be found.
const MOST_UNFOUND_CLASHES: usize = 4;

impl Writer<'_> {
    /// One record failed on its own: it is bad, unless it only lost a race for its key or any record would fail so.
    pub(super) fn judge_record(&mut self, cause: Error) -> Result<()> {
        let record = self.progress.records[self.progress.next];
        let columns = self.columns_behind(&cause);
        if self.is_race(record, &cause, &columns)? {
            self.races += 1;
            return if snapshot_is_fixed() || self.races > MOST_RACES { Err(self.lost_race()) } else { Ok(()) };
        }
        if self.page.reached_insert.get() {
            self.require_sound_defaults(record, &cause, &columns)?;
        }
        self.blame(record, cause, &columns).set_aside(
            self.page.inputs,
            self.page.settings.on_bad_record,
            &mut self.progress.rejects,
        )?;
        // After two bad records in a row more are likely, so go on one record at a time. After one, go back to full
        // steps.
        let place = self.progress.next;
        self.narrowed = if self.last_reject.is_some_and(|last| last + 1 >= place) { 1 } else { usize::MAX };
        (self.races, self.last_reject) = (0, Some(place));
        match self.overridden.get(&record) {
            Some(&earlier) => {
                self.progress.records[place] = earlier;
                // A record after a refused deletion has the same key, and so must not share its batch.
                self.narrowed = if self.page.rows.fates[record] == Fate::Delete { 1 } else { self.narrowed };
            }
            None => self.progress.next += 1,
        }
        Ok(())
    }

    /// Fails if the cause is a sequence that is used up or behind its column, or another default that cannot work.
    fn require_sound_defaults(&self, record: usize, cause: &Error, columns: &[String]) -> Result<()> {
        let Page { target, inputs, rows, watchdog, .. } = self.page;
        let is_absent = |column| inputs.slot(column).is_none_or(|slot| rows.cells(record)[slot].is_absent());
        let mut defaulted = (0..target.columns.len())
            .filter(|&column| is_absent(column) && target.columns[column].attribute.has_default);
        let hint = "No record is at fault: mend the column's default, or its sequence.";
        if cause.code.in_class(&["22"]) {
            let try_all = || {
                defaulted.for_each(|column| _ = target.table.default(target.memory, target.columns[column].attribute));
                Ok(())
            };
            return subtransaction(Ending::Undo, || watchdog.watch(None, try_all)).map_err(|error| error.hint(hint));
        }
        let is_counter = |column: usize| target.table.is_counter(target.columns[column].attribute);
        let clashing = match columns {
            [name] if cause.code == SqlState::UNIQUE_VIOLATION => target.column(name),
            _ => None,
        };
        if defaulted.any(|column| clashing == Some(column) && is_counter(column)) {
            return Err(cause.clone().hint(hint));
        }
        Ok(())
    }

    fn is_race(&self, record: usize, cause: &Error, columns: &[String]) -> Result<bool> {
        const EXCLUSION_VIOLATION: SqlState = SqlState(*b"23P01");
        let Page { target, watchdog, reached_insert, .. } = self.page;
        if !(reached_insert.get() && matches!(cause.code, SqlState::UNIQUE_VIOLATION | EXCLUSION_VIOLATION)) {
            return Ok(false);
        }
        // The winner's row may be gone again by now. With no policy to hide a row and no trigger to
        // change the key, nothing else can violate the key's index. Elsewhere only trying can tell.
        let is_plain = !target.table.has_row_security && !target.table.has_triggers;
        let covers_key =
            target.key.parts.iter().all(|part| columns.iter().any(|name| name == target.name(part.column)));
        Ok(is_plain && cause.fields.constraint.as_ref() == Some(&target.key.index.name)
            || covers_key && self.races < MOST_UNFOUND_CLASHES && !snapshot_is_fixed()
            || watchdog.watch(None, || Ok(self.page.exists_now(record)))?)
    }

    pub(super) fn lost_race(&self) -> Error {
        Error::new(
            SqlState::SERIALIZATION_FAILURE,
            format!("could not write to table {} due to concurrent changes", self.page.target.table.name),
        )
        .hint("The transaction might succeed if retried.")
    }

    /// The columns that the failed constraint covers.
    fn columns_behind(&self, cause: &Error) -> Vec<String> {
        let (spi, fields) = (self.page.spi, &cause.fields);
        let mut names: Vec<String> = fields.column.iter().cloned().collect();
        if names.is_empty() {
            let sql = "SELECT * FROM intake._constraint_columns($1, $2, $3)";
            memory::scratch(|memory| {
                let arguments =
                    [&fields.schema, &fields.table, &fields.constraint].map(|name| Some(memory.text(name.as_ref()?)));
                let statement = spi.prepare(sql.into(), &[pg_sys::TEXTOID; 3], Access::Any);
                statement.query(&arguments, |row| names.extend(row[0].map(Value::spelled)));
            });
        }
        names
    }

    fn blame(&self, record: usize, cause: Error, names: &[String]) -> BadRecord {
        let Page { target, inputs, .. } = self.page;
        let quote = |name: &String| inputs.quote(record, target.column(name)?);
        let values: Vec<_> = names.iter().map(|name| quote(name).unwrap_or("null".into())).collect();
        let joined = |parts: &[String]| (!parts.is_empty()).then(|| parts.join(", "));
        BadRecord { record, column: joined(names), value: joined(&values), cause }
    }
}
