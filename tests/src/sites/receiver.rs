//! A webhook's receiver, which checks each signature with the library of Standard Webhooks.

use crate::http::{Reply, Request, Site, Switch};

pub const SECRET: &str = "whsec_cGdfaW50YWtlIHRlc3Qgc2VjcmV0IG9ubHk=";

pub struct Receiver {
    pub site: Site,
}

impl Receiver {
    pub fn new(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let verifier = standardwebhooks::Webhook::new(SECRET).unwrap();
        let site = Site::new(move |request| {
            let headers: ::http::HeaderMap =
                request.headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            match verifier.verify(request.body.as_bytes(), &headers) {
                Ok(()) => answer(request),
                Err(error) => Reply::new(401, error.to_string()),
            }
        });
        Self { site }
    }

    pub fn accepting() -> Self {
        Self::new(|_| Reply::new(200, ""))
    }

    /// It does not answer while the switch is on.
    pub fn stalling(switch: &Switch) -> Self {
        let switch = switch.clone();
        Self::new(move |_| {
            switch.wait_while_on();
            Reply::new(200, "")
        })
    }

    /// A relay's configuration. `extra` is more of its keys.
    pub fn relay(&self, name: &str, extra: &str) -> String {
        format!("[relay.{name}]\nwebhook = {{ url = '{}/events', secret = '{SECRET}' }}\n{extra}\n", self.site.url)
    }

    /// In order of arrival.
    pub fn ids(&self) -> Vec<i64> {
        let id = |request: &Request| request.header("webhook-id").unwrap().rsplit('_').next().unwrap().parse().unwrap();
        self.site.requests().iter().map(id).collect()
    }
}
