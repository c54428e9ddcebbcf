//! The writing half of `intake.apply_page`.

use pgrx::pg_sys;
use serde_json::json;
use serde_json::value::RawValue;

use super::changes::{self, Speller};
use super::children::lists::Lists;
use super::children::{Child, mirror};
use super::doubts::Doubts;
use super::listing::Listing;
use super::rejects::Listed;
use super::settings::{OutputSettings, page_time};
use super::since::levels::Sighting;
use super::{batch_sizes, digests};
use crate::base::error::{Error, Result, SqlState};
use crate::base::settings::Reader;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::{Memory, Value, roles};
use crate::upsert::page::Page;
use crate::upsert::read::families::Families;
use crate::upsert::read::inputs::Surroundings;
use crate::upsert::read::json::Json;
use crate::upsert::write::Part;
use crate::upsert::write::removal::Removed;
use crate::upsert::{self, Outcome};

sql_function!("intake_write_output", write_output);
sql_function!("intake_members", members);
sql_function!("intake_open_list", open_list);

/// Hooks around the writing of a page, for modules such as `cases` that this one may not depend on.
pub trait Steps {
    const SPELLER: Speller = Speller::Ours;

    fn before(&mut self, _page: &mut Page) -> Result<()> {
        Ok(())
    }

    fn after(&mut self, _page: &Page, _outcome: &Outcome) {}
}

impl Steps for () {}

fn write_output(call: &Call) -> Answer<'_> {
    Ok(Some(call.row(&roles::as_invoker(|_| write(call, Portion::of(call, 8)?, &mut ()))?)))
}

/// Which records a call writes, and whose they are. The default is a whole page that stands by itself.
#[derive(Default)]
pub struct Portion<'a> {
    part: Part,
    families: Option<&'a str>,
}

impl<'a> Portion<'a> {
    /// Reads the arguments `from_record`, `part_size` and `families`.
    pub fn of(call: &'a Call, position: usize) -> Result<Self> {
        let count = |at| call.value(at).map(|count| count.as_i64().max(0) as usize);
        let (from, time) = (count(position), page_time(&mut Reader::new(call.json(4).as_deref())?)?);
        let part = Part { from: from.unwrap_or(0), most: count(position + 1), time: from.and(time) };
        Ok(Self { part, families: call.text(position + 2) })
    }
}

/// What sources send where they have no list.
fn is_no_list(records: &str) -> bool {
    let records = records.trim();
    matches!(records, "null" | "\"\"")
        || records
            .strip_prefix('{')
            .and_then(|rest| rest.strip_suffix('}'))
            .is_some_and(|inside| inside.trim().is_empty())
}

type Attributes<'m> = Vec<(&'static str, Option<Value<'m>>)>;

/// Gives the attributes of `intake._write`.
pub fn write<'m, S: Steps>(call: &'m Call, portion: Portion, steps: &mut S) -> Result<Attributes<'m>> {
    let (settings, variables, table) = (OutputSettings::of(call)?, call.json(5), call.required(0, "target")?.as_oid());
    let surroundings = Surroundings {
        watched_column: settings.since.as_ref().map(|since| &*since.column),
        families: Families::parse(portion.families)?,
        taken: settings.context.children.0.iter().map(Child::place).collect(),
        ..Surroundings::new(variables.as_deref(), call.required(6, "records_before")?.as_i64().max(0) as usize)
    };
    let records = call.required_text(1, "records")?;
    let has_list = !is_no_list(records);
    let request = settings.request(call, if has_list { records } else { "[]" })?;
    let (mut batching, part, memory) = (settings.upsert.batching, portion.part, &call.memory);
    batching.target = part.time.map_or(batching.target, |time| batching.target.min(time));
    batch_sizes::learning(table, batching, call.value(7), |size| {
        let mut attributes = request.convert(&surroundings, |page, rejects| {
            page.events = changes::all(page.target, settings.emit_changes.as_deref(), S::SPELLER);
            page.dependants = Some(settings.context.children.clone());
            let watch = settings.context.drift.as_ref().filter(|_| part.from == 0);
            let fields = watch.map_or(Ok(None), |watch| watch.observe(page, settings.on_drift))?;
            let families = surroundings.families.as_ref().filter(|families| !families.identity.is_empty());
            let mut unlisted = families.map_or(Ok(Removed::default()), |it| mirror::remove_unlisted(page, it))?;
            steps.before(page)?;
            let outcome = upsert::write(page, rejects, part, size)?;
            steps.after(page, &outcome);
            unlisted.add(Removed { own: 0, ..outcome.tally.removed.clone() });
            let mut attributes = describe(memory, page, &settings, families, outcome)?;
            attributes.extend([
                ("fields", fields.map(|fields| memory.jsonb(&json!(fields)))),
                ("unlisted", Some(unlisted.own.into())),
                ("cascaded", (!unlisted.below.is_empty()).then(|| memory.jsonb(&json!(unlisted.below)))),
            ]);
            Ok(attributes)
        })?;
        attributes.extend([("has_list", Some(has_list.into())), ("batch_size", Some((size.get() as i32).into()))]);
        Ok(attributes)
    })
}

/// What a page that has been written shows, and leaves for its children.
fn describe<'m>(
    memory: &'m Memory,
    page: &Page,
    settings: &OutputSettings,
    families: Option<&Families>,
    mut outcome: Outcome,
) -> Result<Attributes<'m>> {
    let (context, listing, mut doubts) =
        (&settings.context, Listing::of(page, settings.replace.as_ref())?, Doubts::of(page));
    let since = settings.since.as_ref().zip(context.bounds);
    let sighting = since.map_or(Ok(Sighting::default()), |(since, bounds)| Sighting::of(page, since, bounds))?;
    let lists = context.children.0.iter().map(|child| Lists::of(page, child, &outcome.stored));
    let mut lists = lists.collect::<Result<Vec<_>>>()?;
    doubts.add(sighting.doubts.into_iter().chain(lists.iter_mut().filter_map(|lists| lists.doubt.take())));
    doubts.add(families.map(|families| mirror::doubt(page, families)).transpose()?);
    let listed = Listed { page, keys: &listing.keys, families };
    listed.annotate(&mut outcome);
    let relisted = || memory.array(pg_sys::INT8OID, listed.digests().into_iter().map(|digest| (digest as i64).into()));
    let old_digests = digests::to_stored(sighting.old.iter().map(|&place| listing.keys[place]));
    let of_children = |part: fn(&Lists) -> &str| Some(memory.texts(&lists.iter().map(part).collect::<Vec<_>>()));
    let own = [
        ("doubts", doubts.to_json().map(|doubts| memory.jsonb(&doubts))),
        ("next_record", outcome.next.map(Value::from)),
        ("levels", sighting.levels.map(|levels| memory.jsonb(&json!(levels)))),
        ("old_digests", (!old_digests.is_empty()).then(|| memory.bytea(&old_digests))),
        ("relisted", context.has_open_rejects.then(relisted)),
        ("key_shape", context.has_open_rejects.then(|| memory.text(&listed.key_shape()))),
        ("child_records", of_children(|lists| &lists.records)),
        ("child_families", of_children(|lists| &lists.families)),
    ];
    let places =
        |records: &[usize]| memory.array(pg_sys::INT4OID, records.iter().map(|&record| (record as i32).into()));
    let shared = context
        .is_shared
        .then(|| [("written", Some(places(outcome.written()))), ("repeated", Some(places(&listing.repeated(page))))]);
    Ok(outcome
        .values(memory)
        .into_iter()
        .chain(listing.values(memory))
        .chain(own)
        .chain(shared.into_iter().flatten())
        .collect())
}

fn open_list(call: &Call) -> Answer<'_> {
    let records = call.required_text(0, "records")?;
    let has_list = !is_no_list(records);
    let list = if has_list { records.trim_ascii() } else { "[]" };
    let count = json_scanner::elements(list).map(|elements| elements.len() as i32);
    Ok(Some(call.row(&[
        ("elements", count.map(|_| call.memory.text(&list[1..list.len() - 1]))),
        ("count", count.map(Value::from)),
        ("has_list", Some(has_list.into())),
    ])))
}

fn members(call: &Call) -> Answer<'_> {
    let parsed = serde_json::from_str::<&RawValue>(call.text(0).unwrap_or("{}")).ok();
    let members = parsed.and_then(|object| Json::from(object).members()).ok_or_else(|| {
        Error::new(SqlState::INVALID_TEXT, "also is not a valid JSON object")
            .hint(r#"For example: {"bids": [{"id": 1}]}"#)
    })?;
    let (names, lists): (Vec<_>, Vec<_>) = members.into_iter().map(|(name, list)| (name, list.source())).unzip();
    Ok(Some(call.row(&[("names", Some(call.memory.texts(&names))), ("lists", Some(call.memory.texts(&lists)))])))
}
