//! `[jobs.X.paging]`: how to ask for the next reply.

use std::num::NonZero;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mistake::{At, Checked, Mistake};
use super::reply::{Places, Reply};
use super::template::{Place, Template, Variables};
use super::values::{Several, fill};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Style {
    #[default]
    None,
    Page,
    Offset,
    Cursor,
    Link,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnRepeat {
    #[default]
    Fail,
    End,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number from 0, or a string for a cursor")]
pub enum First {
    /// Of the first page, or the offset of the first record.
    Number(u32),
    Text(Template),
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Paging {
    pub style: Option<Style>,
    pub size: Option<NonZero<u32>>,
    pub first: Option<First>,
    pub next: Option<Places>,
    pub has_more: Option<Places>,
    pub on_repeat: Option<OnRepeat>,
    pub max_pages: Option<NonZero<u64>>,
    pub max_empty_pages: Option<NonZero<u32>>,
    pub ahead: Option<NonZero<u8>>,
    pub ignore: Option<Several<String>>,
}

impl Paging {
    pub fn fill(&mut self, defaults: &Self) {
        fill!(self, defaults; style, size, first, next, has_more, on_repeat, max_pages, max_empty_pages, ignore);
        self.ahead = self.ahead.or(defaults.ahead.filter(|_| self.is_numbered()));
    }

    pub fn first_template(&self) -> Option<&Template> {
        if let Some(First::Text(template)) = &self.first { Some(template) } else { None }
    }

    /// A number, unless paging is by cursor. `None` if it is not given, or its variable has no value.
    pub fn first_value(&self, variables: &Variables) -> anyhow::Result<Option<serde_json::Value>> {
        Ok(match &self.first {
            Some(First::Text(template)) if self.is_numbered() => {
                let number = template.render(variables, Place::Value)?.map(|text| text.trim().parse::<u32>());
                number.transpose().map_err(|_| anyhow::anyhow!("paging.first is no number"))?.map(Into::into)
            }
            Some(First::Text(template)) => template.render(variables, Place::Value)?.map(Into::into),
            Some(First::Number(number)) => Some((*number).into()).filter(|_| self.is_numbered()),
            None => None,
        })
    }

    pub fn ignored(&self) -> &[String] {
        self.ignore.as_ref().map_or(&[], |places| &places.0)
    }

    pub fn style(&self) -> Style {
        self.style.unwrap_or_default()
    }

    /// Whether a page's place is known before the last one has come.
    pub fn is_numbered(&self) -> bool {
        matches!(self.style(), Style::Page | Style::Offset)
    }

    pub fn max_pages(&self) -> u64 {
        self.max_pages.map_or(100_000, NonZero::get)
    }

    /// Whether each reply names the next page.
    pub fn is_linked(&self) -> bool {
        matches!(self.style(), Style::Cursor | Style::Link)
    }

    /// `uses` says whether the request has a variable.
    pub fn validate(&self, reply: &Reply, uses: impl Fn(&str) -> bool) -> Checked {
        let moves = match self.style() {
            Style::Page => Some("page"),
            Style::Offset => Some("offset"),
            Style::Cursor => Some("cursor"),
            Style::Link | Style::None => None,
        };
        let stranded = ["page", "offset", "cursor"].into_iter().find(|name| uses(name));
        if let Some(name) = moves.filter(|name| !uses(name)) {
            return Err(Mistake::new(
                "style",
                format!("paging.style is \"{name}\", and the request has no {{{name}}}"),
            ));
        } else if let (Some(name), None) = (stranded, self.style) {
            return Err(format!(
                "the request has {{{name}}}; set paging.style = \"{name}\", or \"none\" for one page only"
            )
            .into());
        } else if uses("size") && self.size.is_none() {
            return Err("the request has {size}, and paging.size is missing".into());
        } else if uses("offset_last") && self.size.is_none() {
            return Err("the request has {offset_last}, and paging.size is missing".into());
        } else if self.first_template().is_some_and(|first| first.literal().is_some()) && self.style() != Style::Cursor
        {
            return Err(Mistake::new("first", "paging.first is a number with no quotes, unless paging is by cursor"));
        } else if self.ahead.is_some() && !self.is_numbered() {
            return Err(Mistake::new(
                "ahead",
                "paging.ahead needs paging by page or offset; no other page can be named in advance",
            ));
        } else if self.style() == Style::Cursor && self.next.is_none() {
            return Err("paging by cursor needs paging.next, the place of the next cursor".into());
        }
        reply.validate_places(&self.next).at("next")?;
        reply.validate_places(&self.has_more).at("has_more")
    }
}
