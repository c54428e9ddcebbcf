//! The files that `request.file` matches. A partition's name is opened as a path only if it fits that pattern.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use config::template::{Place, Template};

fn pattern(file: &Template) -> Result<String> {
    Ok(file.expand(Place::Value)?.trim_start_matches("./").to_owned())
}

/// An upload that is not finished often has a name that begins with a dot.
const OPTIONS: glob::MatchOptions =
    glob::MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// The matching files' paths in order, relative to `directory` unless the pattern is absolute.
pub fn list(directory: &Path, file: &Template) -> Result<Vec<String>> {
    let (pattern, mut names) = (pattern(file)?, Vec::new());
    let directory = std::path::absolute(directory.join("."))?;
    // A folder that is not mounted must not pass for an empty one.
    let fixed = &pattern[..pattern.find(['*', '?', '[']).unwrap_or(pattern.len())];
    let folder = directory.join(fixed.rsplit_once('/').map_or("", |(folder, _)| folder));
    ensure!(folder.is_dir(), "request.file: there is no folder {}", folder.display());
    let whole = Path::new(&glob::Pattern::escape(&directory.to_string_lossy())).join(&pattern);
    for path in glob::glob_with(&whole.to_string_lossy(), OPTIONS).context("request.file is not a valid pattern")? {
        let path = path.context("request.file")?;
        let name = if pattern.starts_with('/') { &path } else { path.strip_prefix(&directory).unwrap_or(&path) };
        match name.to_str() {
            Some(name) if path.is_file() => names.push(name.to_owned()),
            Some(_) => {}
            None => bail!("the name of {} is not UTF-8", path.display()),
        }
    }
    ensure!(fixed != pattern || !names.is_empty(), "request.file: there is no file {pattern}");
    Ok(names)
}

/// The path of a partition, if the pattern could have given its name.
pub fn find(directory: &Path, file: &Template, name: &str) -> Result<PathBuf> {
    let (pattern, climbs) = (pattern(file)?, |path: &str| path.split('/').filter(|step| *step == "..").count());
    let fits = glob::Pattern::new(&pattern)?.matches_with(name, OPTIONS)
        && climbs(name) == climbs(&pattern)
        && name.starts_with('/') == pattern.starts_with('/');
    ensure!(fits, "\"{name}\" is not a file that request.file matches");
    Ok(std::path::absolute(directory.join(name))?)
}

/// Changes whenever the file is written or replaced.
pub fn stamp(file: &std::fs::File) -> std::io::Result<String> {
    let about = file.metadata()?;
    Ok(format!("{} {} {}.{}", about.ino(), about.len(), about.ctime(), about.ctime_nsec()))
}
