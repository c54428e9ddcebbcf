//! Presets: what is known about a site, as defaults for a job.

use std::path::Path;

use serde::Deserialize;

use super::file::File;
use super::paging::Paging;
use super::reply::Reply;
use super::request::Request;
use super::source::Source;
use crate::BadConfig;

const BUILT_IN: [(&str, &str); 3] = [
    ("court-auction", include_str!("../presets/court-auction.toml")),
    ("data-go-kr", include_str!("../presets/data-go-kr.toml")),
    ("odcloud", include_str!("../presets/odcloud.toml")),
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    /// Places that only its site's replies have, so that `preview` can suggest it.
    pub recognised_by: Vec<String>,
    pub source: Source,
    pub request: Request,
    pub reply: Reply,
    pub paging: Paging,
}

impl Preset {
    pub fn built_in() -> impl Iterator<Item = (&'static str, Self)> {
        BUILT_IN.into_iter().map(|(name, text)| (name, toml::from_str(text).expect("each is tested")))
    }

    /// `name` is built in, or a path from the directory of `config`, in which `job` names it.
    pub(super) fn load(name: &str, config: &File, job: &str) -> Result<Self, BadConfig> {
        if let Some((_, text)) = BUILT_IN.iter().find(|(built_in, _)| *built_in == name) {
            return File { path: name.into(), text: (*text).into() }.parse();
        } else if !name.ends_with(".toml") {
            let names = BUILT_IN.map(|(name, _)| name).join(", ");
            return Err(config.error_at(
                &["jobs", job, "preset"],
                &format!("unknown preset \"{name}\": choose from {names}, or name a .toml file"),
            ));
        }
        File::read(&config.path.parent().unwrap_or(Path::new("")).join(name))?.parse()
    }
}
