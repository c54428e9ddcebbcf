//! The settings `audit_scope` and `audit_published`, as conditions on the stored row `t`.

use crate::base::sql_text::{list, literal, quoted};
use crate::pg::catch::{Ending, subtransaction};
use crate::pg::error::{Error, Result, SqlState, excerpt};
use crate::pg::types::Type;
use crate::pg::{names, table};
use crate::upsert::read::json::Json;
use crate::upsert::spread::Engine;
use crate::upsert::target::Target;

/// Each column that the JSON object names has its value, or one of its values.
pub fn has_values(target: &Target, setting: &str, wanted: Option<&str>) -> Result<String> {
    let mut conditions = vec!["true".to_owned()];
    for (name, values) in wanted.and_then(|wanted| Json::well_formed(wanted).members()).unwrap_or_default() {
        let column = target.column(&name).ok_or_else(|| {
            let (name, table) = (excerpt(&name), &target.table.name);
            Error::new(
                SqlState::UNDEFINED_COLUMN,
                format!("column \"{name}\" in setting \"{setting}\" is not in table {table}"),
            )
            .hint("Check its spelling and case.")
        })?;
        let kind = Type::new(target.memory, target.columns[column].attribute.base.oid(), -1);
        let (kind_name, stored) = (kind.name(), quoted(&name));
        let has = |value: Json| {
            if value.is_null() {
                return format!("t.{stored} IS NULL");
            }
            let value = literal(&kind.read(&value.text()).spelled());
            format!("pg_catalog.array_position(ARRAY[{value}::{kind_name}], t.{stored}::{kind_name}) IS NOT NULL")
        };
        let choices = values.elements().unwrap_or(vec![values]).into_iter().map(has);
        conditions.push(format!("({})", list(choices.chain(["false".into()]), " OR ")));
    }
    Ok(conditions.join(" AND "))
}

/// The setting is an object as for `has_values`, or the name of a view in which published rows appear.
pub fn is_published(target: &Target, setting: Option<&str>) -> Result<String> {
    let Some(name) = setting.filter(|setting| setting.starts_with('"')) else {
        return has_values(target, "audit_published", setting);
    };
    let view = table::find(&Json::well_formed(name).text()).and_then(names::of_relation).ok_or_else(|| {
        Error::new(SqlState::UNDEFINED_TABLE, format!("setting \"audit_published\" names {name}, which is no view"))
            .hint(r#"Name a view of the rows that users see, or give columns and their values, such as {"visible": true}."#)
    })?;
    let parts = target.key.parts.iter().map(|part| (part, quoted(target.name(part.column))));
    let same_key = list(parts.map(|(part, name)| part.is_same(&format!("v.{name}"), &format!("t.{name}"))), " AND ");
    Ok(format!("EXISTS (SELECT FROM {view} v WHERE {same_key})"))
}

/// Refuses a view that Citus cannot join to the table. Elsewhere any view will do, and may be made after the job.
pub fn try_published(target: &Target, settings: Option<&str>) -> Result<()> {
    let settings = settings.filter(|_| target.engine() == Some(Engine::Citus)).map(Json::well_formed);
    let Some(setting) = settings.and_then(|settings| settings.descend(&["audit_published".into()])) else {
        return Ok(());
    };
    let sql = format!("SELECT {} FROM {} t LIMIT 0", is_published(target, Some(setting.source()))?, target.rows());
    let plan = || Ok(target.spi.prepare_once(&sql, &[]).run(&[]));
    subtransaction(Ending::Undo, plan).map(drop).map_err(|error| {
        let (view, table) = (setting.source(), &target.table.name);
        let message = format!("setting \"audit_published\" names {view}, which cannot be joined to table {table}");
        Error::new(error.code, format!("{message}: {}", error.message))
            .hint("Let the view select the key from that table, or from one that is colocated with it.")
    })
}
