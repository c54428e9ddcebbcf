//! `pg_service.conf`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::string::Pairs;
use crate::{home, variable};

/// The service's lines in the user's file, or else in the system's. Of two with the same keyword, the first counts.
pub fn find(name: &str) -> Result<Pairs> {
    let own =
        variable("PGSERVICEFILE").map(PathBuf::from).or_else(|| home(".pg_service.conf").filter(|it| it.exists()));
    let system = PathBuf::from(variable("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into()));
    for path in own.into_iter().chain(Some(system.join("pg_service.conf")).filter(|it| it.exists())) {
        let file = || format!("service file \"{}\"", path.display());
        if let Some(pairs) = section(&std::fs::read_to_string(&path).with_context(file)?, name).with_context(file)? {
            return Ok(pairs);
        }
    }
    bail!("no service file defines service \"{name}\"")
}

fn section(text: &str, name: &str) -> Result<Option<Pairs>> {
    let (heading, mut pairs) = (format!("[{name}]"), Pairs::new());
    let mut lines =
        (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    if !lines.any(|(_, line)| line.starts_with(&heading)) {
        return Ok(None);
    }
    for (number, line) in lines.take_while(|(_, line)| !line.starts_with('[')) {
        match line.split_once('=') {
            _ if line.starts_with("ldap") => {
                bail!("line {number} looks the service up by LDAP, which is not supported")
            }
            Some((keyword, value)) if keyword != "service" && crate::keywords::is_known(keyword) => {
                pairs.push((keyword.into(), value.into()));
            }
            _ => bail!("line {number} is not keyword=value, with a connection parameter and no spaces"),
        }
    }
    Ok(Some(pairs))
}
