//! Finds the records in JSON text, and each column's value in a record.

pub mod columns;
pub mod conditions;
pub mod flatten;
pub mod inputs;
pub mod json;
pub mod matching;
pub mod records;
pub mod segments;
