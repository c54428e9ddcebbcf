//! `intake.upsert`.
