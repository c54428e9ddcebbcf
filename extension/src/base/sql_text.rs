//! Pieces of SQL text.

pub const EQUALS: &str = "OPERATOR(pg_catalog.=)";

pub fn list(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Reads the same whatever `standard_conforming_strings` is.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// The clause that locks the row `t`.
pub fn locking(strength: &str, waits: bool) -> String {
    format!(" FOR {strength} OF t{}", if waits { "" } else { " NOWAIT" })
}
