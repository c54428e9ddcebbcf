//! `intake.suggest_tables`: the SQL that brings a job's table and its children up to date with a sample.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::children::lists::as_array;
use super::drift::Policy;
use super::settings::{OutputSettings, Role};
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::convert::Jsonb;
use crate::pg::error::{Error, Result, SqlState, excerpt};
use crate::pg::table::{self, Table};
use crate::pg::{self, memory, names, roles};
use crate::upsert::proposal::{self, Proposal, Sample, comment};
use crate::upsert::read::columns::Place;
use crate::upsert::read::json::Json;
use crate::upsert::read::matching::{flattened, position};
use crate::upsert::stamps;

sql_function!("intake_suggest_tables", suggest_tables);

/// A job's table, or one of its children.
#[derive(Deserialize)]
struct Definition {
    /// The parts of the table's name.
    table: Vec<String>,
    key: Option<Vec<String>>,
    columns: Option<Box<RawValue>>,
    settings: Option<Map<String, Value>>,
    /// A JSON Schema of its records.
    #[serde(default)]
    schema: Value,
    /// Only a child has the remaining fields. `of` names its parent if that is another child.
    #[serde(default)]
    name: String,
    #[serde(default)]
    records: String,
    #[serde(default)]
    parent: BTreeMap<String, String>,
    of: Option<String>,
}

struct Suggester<'a> {
    /// The settings that the children inherit.
    job: Map<String, Value>,
    children: &'a [Definition],
    variables: Option<&'a str>,
    variable_types: &'a BTreeMap<String, String>,
    suggestions: Vec<Value>,
}

/// What a child has from its parent.
#[derive(Default)]
struct Heritage<'a> {
    link: Vec<(&'a str, String)>,
    parents: Vec<usize>,
}

struct Needs {
    sql: String,
    /// That of a table which is to be created.
    key: Vec<String>,
    objection: Option<String>,
    /// That of each column which the table will then have.
    types: BTreeMap<String, String>,
}

fn suggest_tables(call: &Call) -> Answer<'_> {
    let (records, variables) = (proposal::records(call.required_text("records")?)?, call.json("variables"));
    let (Jsonb(own), Jsonb(children)): (Jsonb<Definition>, Jsonb<Vec<_>>) = (call.get("own"), call.get("children"));
    let job = own.settings.clone().unwrap_or_default();
    let (Jsonb(types), variables) = (call.get("variable_types"), variables.as_deref());
    let mut suggester =
        Suggester { job, children: &children, variables, variable_types: &types, suggestions: Vec::new() };
    roles::as_invoker(|_| suggester.suggest(&own, &records, Heritage::default()))?;
    Ok(Some(call.memory.jsonb(&suggester.suggestions.into())))
}

impl<'a> Suggester<'a> {
    fn children_of(&self, own: &Definition) -> impl Iterator<Item = &'a Definition> + Clone {
        self.children.iter().filter(move |child| child.of.as_deref().unwrap_or("") == own.name)
    }

    fn suggest(&mut self, own: &Definition, records: &[Json], heritage: Heritage) -> Result<()> {
        pg::check_stack_depth();
        let name = own.table.iter().map(|part| names::identifier(part)).collect::<Vec<_>>().join(".");
        let describe = |table: Option<&Table>| self.describe(own, &name, table, records, &heritage);
        let existing = table::find(&name)
            .and_then(|oid| memory::scratch(|memory| table::open(memory, oid, |table| describe(Some(table)))));
        let exists = existing.is_some();
        let Needs { sql, key, objection, types } = existing.unwrap_or_else(|| describe(None))?;
        self.suggestions.push(json!({
            "target": name, "present": exists, "records": records.len(), "sql": sql, "key": key, "objection": objection,
        }));
        for child in self.children_of(own).filter(|_| !types.is_empty()).collect::<Vec<_>>() {
            let link = |(column, of_parent): (&'a String, &String)| {
                let kind = types.get(of_parent).ok_or_else(|| {
                    let message = format!("column \"{}\" in parent is not in table {name}", excerpt(of_parent));
                    Error::new(SqlState::UNDEFINED_COLUMN, message).suggest(of_parent, types.keys().map(String::as_str))
                })?;
                Ok((&**column, kind.clone()))
            };
            let (link, place) = (child.parent.iter().map(link).collect::<Result<_>>()?, Place::parse(&child.records));
            let arrays: Vec<_> = records.iter().map(|&record| list_at(record, &place).and_then(as_array)).collect();
            let (mut parents, mut elements) = (Vec::new(), Vec::new());
            for (parent, array) in arrays.iter().enumerate() {
                elements.extend(array.iter().flat_map(|array| Json::well_formed(array).elements()).flatten());
                parents.resize(elements.len(), parent);
            }
            self.suggest(child, &elements, Heritage { link, parents })?;
        }
        Ok(())
    }

    fn describe(
        &self,
        own: &Definition,
        name: &str,
        table: Option<&Table>,
        records: &[Json],
        heritage: &Heritage,
    ) -> Result<Needs> {
        let attributes = table.into_iter().flat_map(|table| &table.shape.attributes);
        let stored = attributes.clone().map(|it| (it.name.clone(), names::of_type(it.oid, it.modifier)));
        let declared = own.schema["properties"].as_object().filter(|fields| !fields.is_empty());
        if records.is_empty() && heritage.link.is_empty() && declared.is_none() {
            let objection =
                table.is_none().then(|| format!("no record was seen, so nothing is known of table {name}."));
            let sql = objection.as_deref().map_or(String::new(), comment);
            return Ok(Needs { sql, key: Vec::new(), objection, types: stored.collect() });
        }
        let role = if heritage.link.is_empty() { Role::Own } else { Role::Child };
        let settings = OutputSettings::inherited(&self.job, own.settings.clone().unwrap_or_default(), role)?;
        let (children, columns) = (self.children_of(own), own.columns.as_deref().map(RawValue::get));
        let places = children.clone().map(|child| Place::parse(&child.records));
        let mut left_out = Vec::from_iter(places.map(|place| flattened(&place.field, &place.path)));
        // A table with a history can have no columns of these names.
        left_out.extend(settings.shaping.history.iter().flat_map(|_| stamps::VALIDITY.map(String::from)));
        let sample = |key| Sample {
            key,
            columns,
            variables: self.variables,
            variable_types: self.variable_types.clone(),
            declared,
            ordered: settings.since.as_ref().map(|since| &*since.column),
            kept_whole: attributes.clone().map(|attribute| attribute.name.clone()).collect(),
            left_out: left_out.clone(),
            link: heritage.link.clone(),
            parents: &heritage.parents,
            ..Sample::new(
                own.table.last().map_or("", String::as_str),
                records,
                &settings.shaping,
                settings.upsert.zones.own,
            )
        };
        let mut proposal = Proposal::new(sample(own.key.clone()))?;
        if let Some(fields) = own.schema["key"].as_array().filter(|key| own.key.is_none() && !key.is_empty()) {
            let column_of = |field: &Value| proposal.column_of(field.as_str()?);
            if let Some(key) = fields.iter().map(column_of).collect() {
                proposal = Proposal::new(sample(Some(key)))?;
            }
        }
        let (sql, added) = match table {
            Some(table) => {
                let rules = columns.and_then(|columns| Json::well_formed(columns).members()).unwrap_or_default();
                let has_rule = |column: &str| {
                    rules.iter().any(|(ruled, _)| ruled == column)
                        || position(left_out.iter().map(String::as_str), column).is_some()
                };
                proposal.alter_table(name, table, has_rule, settings.on_drift.new != Policy::Ignore)?
            }
            None => {
                // Whoever links a child by some columns has said that these identify a row.
                for link in children.map(|child| child.parent.values().cloned().collect::<Vec<_>>()) {
                    let is_covered = |key: &Vec<String>| !key.is_empty() && key.iter().all(|part| link.contains(part));
                    let are_known = link.iter().all(|part| proposal.columns().any(|(name, ..)| name == part));
                    if is_covered(&proposal.key()) || proposal.unique.iter().any(is_covered) || !are_known {
                        continue;
                    } else if own.key.is_none() && (proposal.key().is_empty() || !heritage.link.is_empty()) {
                        proposal = Proposal::new(sample(Some(link)))?;
                    } else {
                        proposal.unique.push(link);
                    }
                }
                (proposal.create_table(name), proposal.columns().map(|(name, ..)| name).collect())
            }
        };
        let history = settings.shaping.history.as_ref().map(|it| history_sql(name, it, table, &proposal, &added));
        let sql = Vec::from_iter([Some(sql), history].into_iter().flatten().filter(|sql| !sql.is_empty())).join("\n");
        let types =
            proposal.columns().map(|(name, kind, _)| (name.to_owned(), kind.to_owned())).chain(stored).collect();
        let objection = proposal.objection_to_columns(name, &added, attributes.count());
        Ok(match table {
            Some(_) => Needs { sql, key: Vec::new(), objection, types },
            None => Needs { sql, key: proposal.key(), objection: objection.or(proposal.objection_to_key(name)), types },
        })
    }
}

fn list_at<'j>(record: Json<'j>, place: &Place) -> Option<Json<'j>> {
    let members = record.members()?;
    members[position(members.iter().map(|(name, _)| &**name), &place.field)?].1.descend(&place.path)
}

/// Creates a table's history, or gives it the columns that the table is to get.
fn history_sql(name: &str, setting: &str, table: Option<&Table>, proposal: &Proposal, added: &[&str]) -> String {
    let history = stamps::history_name(table.map_or(name, |table| &table.name), setting);
    if table.is_none() || table::find(&history).is_none() {
        let primary =
            table.and_then(|table| Some((table, table.unique_indexes().into_iter().find(|it| it.is_primary)?)));
        let key = primary.map_or(proposal.key(), |(table, index)| {
            let name = |&at: &usize| Some(table.shape.attributes.iter().find(|it| it.index == at)?.name.clone());
            index.attributes.iter().filter_map(name).collect()
        });
        return stamps::history_definition(name, &history, &key);
    }
    let added = proposal.columns().filter(|(column, ..)| added.contains(column));
    let add = |(column, kind, _)| {
        format!("ALTER TABLE {history} ADD COLUMN IF NOT EXISTS {} {kind};", names::identifier(column))
    };
    Vec::from_iter(added.map(add)).join("\n")
}
