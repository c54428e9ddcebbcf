//! Code that depends on all of the other modules: the path of a page, and the SQL functions that are its faces.

mod apply;
mod claiming;
mod corrections;
mod ending;
mod errors;
mod faces;
mod findings;
mod page;
mod parts;
mod retries;
mod settings;
mod tables;
mod validation;
