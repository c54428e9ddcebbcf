//! One table that a job writes: its target, a child, or one of `also`.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::settings::{OutputSettings, Role};
use crate::base::settings::Reader;
use crate::pg::Oid;
use crate::pg::call::Call;
use crate::pg::error::Result;
use crate::upsert::read::columns::Place;
use crate::upsert::request::{Request, key_of};

/// The name of the job's own table among its outputs.
pub const OWN: &str = "";

pub struct Output {
    pub name: String,
    pub target: Oid,
    pub key: Option<Vec<String>>,
    pub columns: Option<String>,
    pub settings: OutputSettings,
    /// Only of a child.
    pub source: Option<ChildSource>,
    pub children: Vec<Rc<Output>>,
}

/// What a child takes from its parent's records.
pub struct ChildSource {
    /// The place of its list.
    pub records: String,
    /// Each of its columns that the parent feeds, with the parent's.
    pub link: BTreeMap<String, String>,
}

impl ChildSource {
    pub fn place(&self) -> Place {
        Place::parse(&self.records)
    }
}

impl Output {
    /// From the arguments `target`, `key`, `columns` and `settings`.
    pub fn of(call: &Call) -> Result<Self> {
        Ok(Self {
            name: OWN.into(),
            settings: OutputSettings::read(&mut Reader::new(call.json("settings").as_deref())?, Role::Own)?,
            target: call.get("target"),
            key: key_of(call),
            columns: call.json("columns"),
            source: None,
            children: Vec::new(),
        })
    }

    pub fn request<'a>(&'a self, records: &'a str) -> Request<'a> {
        Request {
            target: self.target,
            records,
            key: self.key.as_deref(),
            columns: self.columns.as_deref(),
            settings: self.settings.upsert,
            shaping: &self.settings.shaping,
            link: self.source.iter().flat_map(|source| source.link.keys()).map(String::as_str).collect(),
        }
    }

    /// Each child with what it takes.
    pub fn child_sources(&self) -> impl DoubleEndedIterator<Item = (&Self, &ChildSource)> {
        self.children.iter().filter_map(|child| Some((&**child, child.source.as_ref()?)))
    }
}
