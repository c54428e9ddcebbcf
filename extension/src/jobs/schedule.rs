//! The setting `schedule`. Times here are wall-clock times with no zone, and SQL puts them into the job's zone.

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::SignedDuration;
use jiff::civil::{DateTime, date};

use crate::base::settings::Reader;
use crate::pg::Value;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::error::Result;

sql_function!("intake_scheduled_wall_time", scheduled_wall_time);

/// PostgreSQL counts from here.
const EPOCH: DateTime = date(2000, 1, 1).at(0, 0, 0, 0);
const LONGEST_PATTERN: usize = 1000;

fn parse(pattern: &str) -> Option<Cron> {
    // Programs disagree on what a sixth field is.
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
    (pattern.len() <= LONGEST_PATTERN).then(|| parser.parse(pattern).ok())?
}

pub fn read(reader: &mut Reader) -> Result<Option<Cron>> {
    const FORMS: &str = r#"the five fields of cron, such as "0 3 * * *", for a time that comes"#;
    reader.parsed("schedule", FORMS, |pattern| {
        parse(pattern).filter(|cron| cron.find_next_occurrence(&EPOCH, true).is_ok())
    })
}

/// See `intake._scheduled_wall_time`.
fn scheduled_wall_time(call: &Call) -> Answer<'_> {
    let from = SignedDuration::from_micros(call.required("wall")?.since_2000());
    let is_next = call.required("is_next")?.as_bool();
    let found =
        call.text("schedule").and_then(parse).zip(EPOCH.checked_add(from).ok()).and_then(
            |(cron, from)| match is_next {
                true => cron.find_next_occurrence(&from, false).ok(),
                false => cron.find_previous_occurrence(&from, true).ok(),
            },
        );
    Ok(found.map(|time| Value::timestamp(time.duration_since(EPOCH).as_secs() * 1_000_000)))
}
