//! The requests of `before`, and the values that they bring.

use config::before::Step;
use config::job::Job;
use config::reply::Class;
use config::template::Variables;
use jiff::SignedDuration;
use replies::{Failure, Kind, Reply};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::http::Outgoing;
use super::{Fetcher, Halt};
use crate::base::stop::backoff;

/// Kept with the values: how many steps they come from. No template can name it.
const DONE: &str = "#";

/// Takes the steps that are left, and adds what they keep to `variables`. `store` gets that, sealed, after each step.
pub async fn take_steps(
    job: &Job,
    fetcher: &Fetcher<'_>,
    variables: &mut Variables,
    store: impl AsyncFn(Value) -> Result<(), Halt>,
) -> Result<(), Halt> {
    let done = variables.get(&format!("before.{DONE}")).and_then(Value::as_u64).unwrap_or(0);
    for (index, step) in job.before.iter().enumerate().skip(done as usize) {
        let mut outgoing = Outgoing::new(&step.request, variables).map_err(Failure::from)?;
        // The job's own credentials are for the origin of its own request.
        let is_elsewhere = Outgoing::new(&job.request, variables).is_ok_and(|own| own.origin != outgoing.origin);
        outgoing.is_anonymous = is_elsewhere && job.request.auth.is_some() && step.request.auth.is_none();
        outgoing.is_for_token = step.keep.keys().any(|name| job.logs_in_with(name));
        let mut kept =
            take(step, fetcher, &outgoing).await.map_err(|halt| fetcher.blame(halt, &step.request, &outgoing))?;
        for (name, value) in kept.iter().filter(|(name, _)| job.logs_in_with(name)) {
            let (label, value) = (format!("<before.{name}>"), config::values::plain(value));
            secrets::register_token(&label, &value);
            fetcher.mask().add_token(&label, &value);
        }
        kept.insert(DONE.into(), (index + 1).into());
        variables.extend(kept.iter().map(|(name, value)| (format!("before.{name}"), value.clone())));
        let sealed = |(name, value): (String, Value)| {
            (name, value.as_str().map_or(value.clone(), |it| secrets::seal(it).into()))
        };
        store(kept.into_iter().map(sealed).collect()).await?;
    }
    Ok(())
}

async fn take(step: &Step, fetcher: &Fetcher<'_>, outgoing: &Outgoing) -> Result<Variables, Halt> {
    // To a POST, a 202 is the answer: the order has been taken.
    let is_pending = |reply: &Reply| match reply.ruled_class() {
        Some(class) => class == Class::Retry,
        None => reply.response.status == StatusCode::ACCEPTED && outgoing.method != Method::POST,
    };
    let classify = |reply: &Reply| match reply.ruled_class() {
        _ if is_pending(reply) => Class::Ok,
        None if reply.response.status.is_success() => Class::Ok,
        _ => reply.class(),
    };
    // A source that has turned the export down will not change its mind.
    let discarding = |halt| match halt {
        Halt::Failed(failure) if failure.kind == Kind::Reply => failure.starting_over().into(),
        other => other,
    };
    let (deadline, mut attempt) = (Instant::now() + step.wait(), 0);
    loop {
        let (_, reply) = fetcher.fetch(&step.request, outgoing, &step.reply, classify).await.map_err(discarding)?;
        if !is_pending(&reply) {
            let find = |(name, places): (&String, &_)| {
                let value = reply.json_value(&Some(Clone::clone(places))).filter(|value| value != "");
                let lack = || Failure::new(Kind::Reply, format!("keep.{name} finds nothing: {}", reply.describe()));
                Ok((name.clone(), value.ok_or_else(|| lack().starting_over())?))
            };
            return step.keep.iter().map(find).collect();
        } else if Instant::now() >= deadline {
            let wait = SignedDuration::try_from(step.wait()).unwrap_or_default();
            let detail = format!("it was not ready within wait ({wait:#}): {}", reply.describe());
            return Err(Failure::new(Kind::Timeout, detail).starting_over().into());
        }
        let pause = backoff(step.request.backoff(), attempt).max(reply.response.asked_wait().unwrap_or_default());
        sleep_until(Instant::now() + pause.min(deadline.saturating_duration_since(Instant::now()))).await;
        attempt += 1;
    }
}
