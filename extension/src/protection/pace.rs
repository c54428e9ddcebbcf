//! How long to pause after a page: in proportion to the time that it took, by the strongest sign of strain.

use std::time::Duration;

use serde::Deserialize;

use crate::base::error::{Error, Result};
use crate::base::settings::Reader;
use crate::pg::Value;
use crate::pg::call::{Answer, Call, sql_function};

sql_function!("intake_pause", pause_function);

/// A probe counts once it is this many times its baseline and this many seconds over it, which noise is not.
const SLOW_PROBE_RATIO: f64 = 1.5;
const SLOW_PROBE_MARGIN: f64 = 0.05;
const BUSY_PAUSE_PER_WRITE: f64 = 1.0;
const MOST_PAUSE_PER_WRITE: f64 = 8.0;
/// In seconds. The pause holds up other owners' jobs too. `intake._permit_pause` has the same figure.
const LONGEST_PAUSE: f64 = 600.0;

#[derive(Clone, Copy)]
pub struct Limits {
    slow_page: f64,
    replica_lag: f64,
    pause_max: f64,
}

impl Limits {
    pub fn read(reader: &mut Reader) -> Result<Self> {
        let mut seconds =
            |key, default| Ok(reader.duration(key, Duration::ZERO, Duration::from_millis(default))?.as_secs_f64());
        Ok(Self {
            slow_page: seconds("slow_page", 2000)?,
            replica_lag: seconds("replica_lag", 1500)?,
            pause_max: seconds("pause_max", 30_000)?.min(LONGEST_PAUSE),
        })
    }
}

/// Times are in seconds, and `None` is a signal that the role may not read.
#[derive(Clone, Debug, Deserialize)]
struct Signals {
    took: f64,
    timeouts: u64,
    blocked: u64,
    busy: Option<u64>,
    replica_lag: Option<f64>,
    probes: Vec<Probe>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
struct Probe {
    latency: f64,
    baseline: Option<f64>,
    is_bad: bool,
}

impl Probe {
    /// The pause that it asks for, as a multiple of the page's time.
    fn strain(&self) -> f64 {
        match self.baseline {
            _ if self.is_bad => MOST_PAUSE_PER_WRITE,
            Some(usual) if self.latency > (usual * SLOW_PROBE_RATIO).max(usual + SLOW_PROBE_MARGIN) => {
                (self.latency / usual).min(MOST_PAUSE_PER_WRITE)
            }
            _ => 0.0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    SlowPage,
    Blocked,
    Busy,
    Unknown,
    Probe,
    ReplicaLag,
}

impl Cause {
    fn describe(self) -> &'static str {
        match self {
            Self::SlowPage => "the page was slow",
            Self::Blocked => "the page blocked other sessions",
            Self::Busy => "other sessions are busy",
            Self::Unknown => "this role cannot see other sessions",
            Self::Probe => "the service is slower than usual",
            Self::ReplicaLag => "a replica lags",
        }
    }
}

fn pause(signals: &Signals, limits: Limits) -> Option<(f64, Cause)> {
    let Signals { took, timeouts, blocked, busy, replica_lag, .. } = *signals;
    let when = |holds: bool, seconds: f64| if holds { seconds } else { 0.0 };
    let asked = [
        (when(took > limits.slow_page || timeouts > 0, took), Cause::SlowPage),
        (when(blocked > 0, took * 4.0), Cause::Blocked),
        (when(busy.is_some_and(|busy| busy > 0), took * BUSY_PAUSE_PER_WRITE), Cause::Busy),
        (when(busy.is_none() || replica_lag.is_none(), took * BUSY_PAUSE_PER_WRITE), Cause::Unknown),
        (took * signals.probes.iter().map(Probe::strain).fold(0.0, f64::max), Cause::Probe),
        (replica_lag.map_or(0.0, |lag| when(lag > limits.replica_lag, lag)), Cause::ReplicaLag),
    ];
    let (seconds, cause) = asked.into_iter().rev().max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some((seconds.min(limits.pause_max), cause)).filter(|(seconds, _)| *seconds > 0.0)
}

fn pause_function(call: &Call) -> Answer<'_> {
    let signals = serde_json::from_str(&call.json(0).unwrap_or_default())
        .map_err(|error| Error::invalid(format!("invalid signals: {error}")))?;
    let limits = Limits::read(&mut Reader::new(call.json(1).as_deref())?)?;
    let (microseconds, reason) =
        pause(&signals, limits).map(|(seconds, cause)| ((seconds * 1e6) as i64, cause.describe())).unzip();
    Ok(Some(call.row(&[
        ("microseconds", microseconds.map(Value::from)),
        ("reason", reason.map(|reason| call.memory.text(reason))),
    ])))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { slow_page: 2.0, replica_lag: 1.5, pause_max: 30.0 };
    const IDLE: Signals =
        Signals { took: 0.1, timeouts: 0, blocked: 0, busy: Some(0), replica_lag: Some(0.0), probes: Vec::new() };

    #[test]
    fn each_signal_asks_for_a_pause_and_none_asks_for_none() {
        let probe = |latency| vec![Probe { latency, baseline: Some(0.1), is_bad: false }];
        let cause = |signals| pause(&signals, LIMITS).map(|(_, cause)| cause);
        assert_eq!(cause(IDLE), None);
        assert_eq!(cause(Signals { probes: probe(0.14), replica_lag: Some(1.0), ..IDLE }), None);
        assert_eq!(cause(Signals { took: 3.0, ..IDLE }), Some(Cause::SlowPage));
        assert_eq!(cause(Signals { timeouts: 1, ..IDLE }), Some(Cause::SlowPage));
        assert_eq!(cause(Signals { blocked: 1, ..IDLE }), Some(Cause::Blocked));
        assert_eq!(cause(Signals { busy: Some(1), ..IDLE }), Some(Cause::Busy));
        assert_eq!(cause(Signals { busy: None, ..IDLE }), Some(Cause::Unknown));
        assert_eq!(cause(Signals { replica_lag: None, ..IDLE }), Some(Cause::Unknown));
        assert_eq!(cause(Signals { probes: probe(0.3), ..IDLE }), Some(Cause::Probe));
        assert_eq!(cause(Signals { replica_lag: Some(2.0), ..IDLE }), Some(Cause::ReplicaLag));
    }

    #[test]
    fn more_strain_never_shortens_a_pause_and_none_passes_the_limit() {
        let mut random = fastrand::Rng::with_seed(9);
        let seconds = |signals: &Signals| pause(signals, LIMITS).map_or(0.0, |(seconds, _)| seconds);
        for _ in 0..1000 {
            let probes = vec![Probe { latency: random.f64(), baseline: Some(random.f64()), is_bad: false }];
            let mut signals = Signals { took: random.f64(), probes, ..IDLE };
            for _ in 0..12 {
                let before = seconds(&signals);
                match random.u8(..7) {
                    0 => signals.took *= 3.0,
                    1 => signals.timeouts += 1,
                    2 => signals.blocked += 1,
                    3 => signals.busy = signals.busy.map(|busy| busy + 1),
                    4 => signals.replica_lag = signals.replica_lag.map(|lag| lag + random.f64() * 20.0),
                    5 => signals.probes[0].latency *= 2.0,
                    _ => signals.probes[0].is_bad = true,
                }
                assert!((before..=LIMITS.pause_max).contains(&seconds(&signals)), "{signals:?}");
            }
        }
    }
}
