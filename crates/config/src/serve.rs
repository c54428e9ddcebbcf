//! `[serve]`.

use std::net::SocketAddr;
use std::num::NonZero;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::Span;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Serve {
    pub listen: Option<SocketAddr>,
    jobs: Option<NonZero<u8>>,
    every: Option<Span>,
}

impl Serve {
    pub fn jobs(&self) -> NonZero<u8> {
        self.jobs.unwrap_or(NonZero::new(4).expect("it is not 0"))
    }

    pub fn every(&self) -> Duration {
        self.every.map_or(Duration::from_hours(1), |every| every.0)
    }
}
