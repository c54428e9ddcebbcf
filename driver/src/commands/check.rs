//! `pg-intake check`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use config::Config;
use config::Name;
use config::checks::Checks;
use config::template::Place;
use config::values::plain;
use futures_util::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use replies::Kind;
use replies::reply::charset;
use reqwest::header::{CONNECTION, HeaderValue};
use serde_json::Value;
use url::Url;

use crate::base::console::Console;
use crate::base::exit::{Deferred, Exit};
use crate::base::stop::Stop;
use crate::database::{Database, Ping, PingResult, Target};
use crate::source::http::{Http, Outgoing};

const LARGEST_PAGE: usize = 16 << 20;

/// The sites and routes of one `[checks.X]` section, and the ids of their checks once those are started.
struct Round<'a> {
    checks: &'a Checks,
    sites: IndexMap<String, Target>,
    routes: Vec<(&'a str, Http)>,
    ids: Vec<i64>,
}

pub async fn command(config: &Config, names: &[String], console: Console) -> Result<Exit> {
    let signal = Stop::default();
    let plan = Plan::make(config, names, &signal).await?;
    for row in signal.on_signal(plan.carry_out(config, &signal)).await? {
        console.show(&row, || {
            let routes = row["routes"].as_object().into_iter().flatten();
            let routes: Vec<_> = routes.map(|(route, result)| format!("{route} {}", plain(result))).collect();
            let detail = row["detail"].as_str().map_or(String::new(), |detail| format!("\n  {detail}"));
            format!("{}: {} ({}){detail}", plain(&row["site"]), plain(&row["status"]), routes.join(", "))
        });
    }
    Ok(if signal.reason().is_none() { Exit::Completed } else { Exit::TryLater })
}

/// How many rows of `intake.site_status` have each status.
pub fn tally(sites: &[Value]) -> String {
    let count = |state| format!("{} {state}", sites.iter().filter(|site| site["status"] == state).count());
    ["problem", "unconfirmed", "reachable"].map(count).join(", ")
}

pub struct Plan<'a> {
    database: Database,
    rounds: Vec<(&'a Name, Round<'a>)>,
}

impl<'a> Plan<'a> {
    pub async fn make(config: &'a Config, names: &[String], stop: &Stop) -> Result<Self> {
        let sections = config.sections("checks", &config.checks, names)?;
        sections.iter().try_for_each(|(_, checks)| config.prepare(checks.templates()))?;
        let (database, mut rounds) = (Database::connect(config).await?, Vec::<(_, Round)>::new());
        for (name, checks) in sections {
            let round = match database.persisting(stop, async || Round::plan(checks, &database).await).await {
                Err(error) if !error.is::<Deferred>() => {
                    bail!(config.refused_section("checks", name, &format!("{error:#}")))
                }
                round => round?,
            };
            let is_taken = |site: &&String| rounds.iter().any(|(_, earlier)| earlier.sites.contains_key(*site));
            if let Some(site) = round.sites.keys().find(is_taken) {
                bail!(config.refused_section("checks", name, &format!("site \"{site}\" is in another [checks] too")));
            }
            rounds.push((name, round));
        }
        Ok(Self { database, rounds })
    }

    fn sites(&self) -> Vec<&str> {
        self.rounds.iter().flat_map(|(_, round)| round.sites.keys().map(String::as_str)).collect()
    }

    pub async fn due_in(&self, every: Duration) -> Result<Duration> {
        Ok(self.database.checks_due_in(&self.sites(), every).await?)
    }

    /// Gives the sites' rows of `intake.site_status`.
    pub async fn carry_out(mut self, config: &Config, stop: &Stop) -> Result<Vec<Value>> {
        // Every check is started in the database before any ping, so that a crash leaves each site unconfirmed.
        for (name, round) in &mut self.rounds {
            round.start(config, name, &self.database).await?;
        }
        let pings = self.rounds.iter().map(|(_, round)| round.ping_all(&self.database));
        stop.unless(futures_util::future::try_join_all(pings)).await.transpose()?;
        Ok(self.database.site_status(&self.sites()).await?)
    }
}

impl<'a> Round<'a> {
    async fn plan(checks: &'a Checks, database: &Database) -> Result<Self> {
        let mut sites = IndexMap::new();
        if let Some(relation) = &checks.from {
            sites.extend(database.sites_from(relation).await?);
        }
        for (name, site) in &checks.sites {
            sites.insert(name.clone(), Target { url: site.url.expand(Place::Url)?, contains: site.contains.clone() });
        }
        for site in sites.values_mut().filter(|site| site.contains.is_none()) {
            site.contains.clone_from(&checks.contains);
        }
        let mut routes = Vec::new();
        for (name, proxy) in &checks.routes {
            routes.push((&**name, Http::new(Some(proxy.expand(Place::Url)?))?));
        }
        if routes.is_empty() {
            routes.push(("direct", Http::new(Some(String::new()))?));
        }
        Ok(Self { checks, sites, routes, ids: Vec::new() })
    }

    async fn start(&mut self, config: &Config, name: &Name, database: &Database) -> Result<()> {
        let sites: Vec<_> = self.sites.keys().map(String::as_str).collect();
        let routes: Vec<_> = self.routes.iter().map(|(route, _)| *route).collect();
        self.ids = (database.start_checks(&sites, &routes, &self.checks.settings()).await)
            .map_err(|error| error.blame(|message| config.refused_section("checks", name, message)))?;
        Ok(())
    }

    async fn ping_all(&self, database: &Database) -> Result<()> {
        let deadline = Instant::now() + self.checks.deadline();
        let sites = self.ids.iter().zip(self.sites.values());
        let mut pings: Vec<_> = sites.flat_map(|site| self.routes.iter().map(move |route| (site, route))).collect();
        // Or the same sites would always be the ones that the deadline leaves out.
        fastrand::shuffle(&mut pings);
        let pinged = stream::iter(pings).map(|((&check, site), (route, http))| async move {
            let left = deadline.checked_duration_since(Instant::now())?;
            Some((check, route, ping(http, site, left.min(self.checks.timeout())).await))
        });
        // A ping gives up its place before it is recorded, so that a distant database does not use up the deadline.
        let finished = pinged.buffer_unordered(self.checks.concurrency()).filter_map(std::future::ready);
        let recorded = finished.map(Ok).try_for_each_concurrent(None, |(check, route, ping)| async move {
            database.record_ping(check, route, &ping).await
        });
        Ok(recorded.await?)
    }
}

/// Any other page may be a firewall's, or that of whoever bought the name.
fn is_same_site(asked: &Url, answered: &Url) -> bool {
    let [own, other] = [asked, answered].map(|url| url.host_str().map(|host| host.trim_start_matches("www.")));
    let is_upgrade = (asked.scheme(), answered.scheme()) == ("http", "https");
    own == other && (is_upgrade || asked.port() == answered.port())
}

async fn ping(http: &Http, site: &Target, timeout: Duration) -> Ping {
    let timeout = Duration::from_millis(timeout.as_micros().div_ceil(1000) as u64);
    let Some(url) = Url::parse(&site.url).ok().filter(|url| ["http", "https"].contains(&url.scheme())) else {
        return Ping {
            result: PingResult::Problem,
            detail: Some("its URL is not valid".into()),
            latency: Duration::ZERO,
        };
    };
    let mut request = Outgoing::get(url.clone(), timeout);
    // A pool would keep a socket open for every site.
    request.headers.insert(CONNECTION, HeaderValue::from_static("close"));
    http.prepare(&request).await;
    let started = Instant::now();
    let (result, detail) = match http.send(request, LARGEST_PAGE).await {
        Ok(response) => match response.status.as_u16() {
            200..=299 => match &site.contains {
                Some(text) if !charset::says(&response, text) => {
                    (PingResult::Problem, Some(format!("its page lacks \"{text}\"")))
                }
                None if !is_same_site(&url, &response.url) => {
                    let place = response.url.origin().ascii_serialization();
                    (PingResult::Problem, Some(format!("it leads to {place}; if that is right, give it contains")))
                }
                _ => (PingResult::Ok, None),
            },
            // A proxy's word for a site that was too slow for it.
            status @ (408 | 504) => (PingResult::Timeout, Some(format!("HTTP {status}"))),
            status => (PingResult::Problem, Some(format!("HTTP {status}"))),
        },
        Err(failure) if failure.kind == Kind::Timeout => (PingResult::Timeout, Some(failure.detail)),
        Err(failure) => (PingResult::Problem, Some(failure.detail)),
    };
    Ping { result, detail, latency: started.elapsed() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_may_move_to_https_or_to_www() {
        let leads_to = |url: &str| is_same_site(&"http://shop.example/".parse().unwrap(), &url.parse().unwrap());
        assert!(
            ["https://shop.example/a", "http://www.shop.example/", "https://www.shop.example/"]
                .into_iter()
                .all(leads_to)
        );
        assert!(!["http://shop.example:81/", "https://example/", "http://wwwshop.example/"].into_iter().any(leads_to));
    }
}
