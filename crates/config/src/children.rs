//! `[[jobs.X.children]]`. The database cuts their records out of the parents'.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::columns::Columns;
use super::job::{Job, Output, Settings};
use super::mistake::{Checked, Mistake};
use super::values::Several;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Child {
    name: Option<String>,
    pub table: String,
    pub records: String,
    /// Each of its columns with the parent's that feeds it.
    pub parent: IndexMap<String, String>,
    /// An earlier child, or a table of `also`, in place of the job's own.
    pub of: Option<String>,
    mirror: Option<bool>,
    key: Option<Several<String>>,
    #[serde(default)]
    pub columns: Columns,
    #[serde(default)]
    #[schemars(with = "super::schema::ChildSettings")]
    settings: Settings,
}

impl Child {
    pub fn name(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.table)
    }

    pub fn output(&self) -> Output<'_> {
        let mut output = Output::new(Some(&self.table), &self.key, &self.columns, &self.settings, &None);
        self.mirror.iter().for_each(|&mirror| output.settings["mirror"] = mirror.into());
        output
    }
}

impl Job {
    /// The children below the table at that place among the outputs, as `intake.suggest_tables` takes them.
    pub fn children_of_output(&self, place: usize) -> Value {
        let also = place.checked_sub(1).map(|also| self.also[also].name());
        let (mut names, mut below) = (vec![also], Vec::new());
        for child in &self.children {
            if names.contains(&child.of.as_deref()) {
                let (Output { key, columns, settings, .. }, of) = (child.output(), child.of.as_deref());
                below.push(json!({
                    "name": child.name(), "table": child.table, "records": child.records, "parent": child.parent,
                    "of": of.filter(|_| of != also), "key": key, "columns": columns, "settings": settings,
                }));
                names.push(Some(child.name()));
            }
        }
        below.into()
    }

    pub(super) fn validate_child(&self, index: usize) -> Checked {
        let child = &self.children[index];
        let earlier = self.also.iter().map(|also| also.name()).chain(self.children[..index].iter().map(Child::name));
        let is_earlier = |wanted: &str| earlier.clone().any(|name| name == wanted);
        if is_earlier(child.name()) {
            Err(format!("two of the job's tables are called \"{}\"; give each a name", child.name()).into())
        } else if let Some(of) = child.of.as_ref().filter(|of| !is_earlier(of)) {
            Err(Mistake::new(
                "of",
                format!("no child before this one is called \"{of}\"; for the job's table, leave it out"),
            ))
        } else if child.parent.is_empty() {
            Err(Mistake::new("parent", "parent needs a column, such as { order_id = \"id\" }"))
        } else if child.records.contains('*') {
            Err(Mistake::new(
                "records",
                "a child's records take no *; for a list within a list, add a child with \"of\"",
            ))
        } else {
            Ok(())
        }
    }
}
