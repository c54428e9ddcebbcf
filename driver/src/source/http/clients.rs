//! The clients of one source, each made when a request first needs it.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use config::urls::check_proxy;
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::cookie::Jar;
use reqwest::{Client, Proxy, redirect};
use tokio::sync::OnceCell;
use url::Url;

use super::{Outgoing, Trust, trust};

enum Route {
    Direct,
    Through { proxy: Box<Proxy>, has_tls: bool },
    ByEnvironment,
}

pub struct Clients {
    route: Route,
    trust: Trust,
    cookies: Arc<Jar>,
    /// By whether it is for the source's own origin, and then by whether it has TLS.
    made: [[OnceCell<Client>; 2]; 2],
}

fn has_tls(url: &str) -> bool {
    url.trim_start().get(..8).is_some_and(|start| start.eq_ignore_ascii_case("https://"))
}

/// The proxy that the environment sends a request through. One that the client would pass over is an error.
fn proxy_in_environment(url: &Url) -> Result<Option<String>> {
    let variable = |name: String| {
        let mut spellings = [name.to_uppercase(), name].into_iter();
        spellings.find_map(|name| Some((conninfo::variable(&name)?, name)))
    };
    let Some((proxy, name)) = variable(format!("{}_proxy", url.scheme())).or_else(|| variable("all_proxy".into()))
    else {
        return Ok(None);
    };
    let matcher = Matcher::builder().all("http://proxy").no(variable("no_proxy".into()).unwrap_or_default().0);
    if url.as_str().parse().is_ok_and(|url| matcher.build().intercept(&url).is_none()) {
        return Ok(None);
    }
    check_proxy(&proxy).map_err(|problem| anyhow!("{name}: {problem}"))?;
    Ok(Some(proxy))
}

impl Clients {
    /// `proxy`: `None` follows the environment, and an empty one goes direct.
    pub fn new(trust: Trust, proxy: Option<String>) -> Result<Self> {
        let route = match proxy.as_deref() {
            None => Route::ByEnvironment,
            Some("") => Route::Direct,
            Some(url) => {
                let proxy = Proxy::all(url).map_err(reqwest::Error::without_url).context("invalid proxy URL")?;
                Route::Through { proxy: proxy.into(), has_tls: has_tls(url) }
            }
        };
        Ok(Self { route, trust, cookies: Arc::default(), made: Default::default() })
    }

    pub async fn for_request(&self, request: &Outgoing) -> Result<&Client> {
        let proxy_has_tls = match &self.route {
            Route::Direct => false,
            Route::Through { has_tls, .. } => *has_tls,
            Route::ByEnvironment => proxy_in_environment(&request.url)?.is_some_and(|proxy| has_tls(&proxy)),
        };
        let (is_own, needs_tls) =
            (request.url.origin() == request.origin, proxy_has_tls || request.url.scheme() == "https");
        self.made[usize::from(is_own)][usize::from(needs_tls)].get_or_try_init(|| self.make(is_own, needs_tls)).await
    }

    async fn make(&self, is_own: bool, needs_tls: bool) -> Result<Client> {
        let mut builder = Client::builder()
            .user_agent(concat!("pg-intake/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never());
        // Cookies are kept by host, not by origin, so other origins get none.
        if is_own {
            builder = builder.cookie_provider(self.cookies.clone());
        }
        builder = match &self.route {
            Route::Direct => builder.no_proxy(),
            Route::Through { proxy, .. } => builder.proxy(Proxy::clone(proxy)),
            Route::ByEnvironment => builder,
        };
        if !needs_tls {
            return Ok(builder.tls_backend_preconfigured(trust::nobody()?).build()?);
        }
        let trust = self.trust.clone();
        let connector = tokio::task::spawn_blocking(move || trust.connector(is_own)).await??;
        Ok(builder.tls_backend_preconfigured(connector).build()?)
    }
}
