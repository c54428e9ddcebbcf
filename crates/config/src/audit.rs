//! `[jobs.X.audit]`.

use std::num::NonZero;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::Json;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    pub scope: Option<Json>,
    pub published: Option<Json>,
    /// `None` is the whole list.
    pub pages: Option<NonZero<u16>>,
    pub stale_after: Option<Json>,
    pub only: bool,
}

impl Audit {
    /// Those that the database fills into the scope.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let values = self.scope.iter().filter_map(|scope| scope.0.as_object()).flat_map(|scope| scope.values());
        values.filter_map(|value| value.as_str()?.strip_prefix('{')?.strip_suffix('}'))
    }
}
