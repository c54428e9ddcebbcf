//! What a proposal is made from.

use std::collections::BTreeMap;

use crate::pg::clock::Zone;
use crate::upsert::read::json::Json;
use crate::upsert::shaping::Shaping;

pub struct Sample<'a> {
    /// The table's own name, without its schema.
    pub table: &'a str,
    pub records: &'a [Json<'a>],
    pub key: Option<Vec<String>>,
    pub columns: Option<&'a str>,
    pub variables: Option<&'a str>,
    /// For each variable that comes from a relation, the type that it has there.
    pub variable_types: BTreeMap<String, String>,
    pub shaping: &'a Shaping,
    pub zone: Zone,
    /// Each field that the source has declared, with its JSON Schema.
    pub declared: Option<&'a serde_json::Map<String, serde_json::Value>>,
    /// A column that must be a time or a number.
    pub ordered: Option<&'a str>,
    /// Fields that are not to be flattened, and those that are to have no column.
    pub kept_whole: Vec<String>,
    pub left_out: Vec<String>,
    /// For a child table: the name and type of each column that its parent feeds, and a number for each record's parent.
    pub link: Vec<(&'a str, String)>,
    pub parents: &'a [usize],
}

impl<'a> Sample<'a> {
    pub fn new(table: &'a str, records: &'a [Json<'a>], shaping: &'a Shaping, zone: Zone) -> Self {
        let (kept_whole, left_out, link, variable_types) = Default::default();
        let (key, columns, variables, ordered, declared) = Default::default();
        Self {
            table,
            records,
            key,
            columns,
            variables,
            variable_types,
            shaping,
            zone,
            ordered,
            declared,
            kept_whole,
            left_out,
            link,
            parents: &[],
        }
    }
}
