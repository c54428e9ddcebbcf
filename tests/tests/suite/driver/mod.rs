//! `pg-intake run`, `status` and the configuration.

pub mod collecting;
mod config;
mod connections;
mod costs;
mod creating;
mod init;
mod secrets;
mod tls;
