//! `pg-intake run`, `status` and the configuration.

pub mod collecting;
mod config;
mod connections;
mod costs;
mod secrets;
mod tls;
