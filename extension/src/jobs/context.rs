//! What SQL knows about one table's part of a page, beside its definition. It comes as a member of the settings.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Deserialize;

use super::children::Children;
use super::drift::Watch;
use super::since::Bounds;
use crate::base::error::Result;
use crate::base::settings::Reader;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Context {
    pub children: Rc<Children>,
    /// For a child table: each of its columns that the parent feeds, with the parent's.
    pub parent: BTreeMap<String, String>,
    /// The pass lists only what has changed, so it replaces nothing.
    pub is_partial: bool,
    pub bounds: Option<Bounds>,
    pub drift: Option<Watch>,
    pub has_open_rejects: bool,
    pub only_inserts: bool,
    /// The list is made of several pages.
    pub is_shared: bool,
}

impl Context {
    pub fn read(reader: &mut Reader) -> Result<Self> {
        Ok(reader.take("context", "none", |given| Self::deserialize(given).ok())?.unwrap_or_default())
    }
}
