//! How long to pause after a page: in proportion to the time that it took, by the strongest sign of strain.

use std::time::Duration;

use super::guard::{self, Probe};
use super::permit::LONGEST_PAUSE;
use crate::base::settings::Reader;
use crate::base::verdict::Verdict;
use crate::pg::clock::Moment;
use crate::pg::error::Result;
use crate::pg::locks::{self, Key};
use crate::pg::routine;
use crate::pg::row::sql_row;

/// As in `intake._lock_class`.
const RUN_LOCK_CLASS: i32 = 0x6974_6b01;
/// A probe counts once it is this many times its baseline and this many seconds over it, which noise is not.
const SLOW_PROBE_RATIO: f64 = 1.5;
const SLOW_PROBE_MARGIN: f64 = 0.05;
const BUSY_PAUSE_PER_WRITE: f64 = 1.0;
const MOST_PAUSE_PER_WRITE: f64 = 8.0;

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
            pause_max: seconds("pause_max", 30_000)?.min(LONGEST_PAUSE.as_secs_f64()),
        })
    }
}

sql_row! {
    /// `None` is a sign that the role may not read.
    #[derive(Clone, Debug)]
    struct Strain {
        blocked: u64,
        busy: Option<u64>,
        replica_lag: Option<Duration>,
    }
}

/// What a page, or a batch of deletions, has cost.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub began: Moment,
    pub took: Duration,
    pub timeouts: u64,
}

/// The pause that a probe asks for, as a multiple of the page's time.
fn probe_strain(probe: &Probe) -> f64 {
    let latency = probe.latency.as_secs_f64();
    match probe.baseline.map(|usual| usual.as_secs_f64()) {
        _ if probe.is_bad => MOST_PAUSE_PER_WRITE,
        Some(usual) if latency > (usual * SLOW_PROBE_RATIO).max(usual + SLOW_PROBE_MARGIN) => {
            (latency / usual).min(MOST_PAUSE_PER_WRITE)
        }
        _ => 0.0,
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

fn pause(cost: Cost, strain: &Strain, probes: &[Probe], limits: Limits) -> Option<(Duration, Cause)> {
    let (took, timeouts, &Strain { blocked, busy, .. }) = (cost.took.as_secs_f64(), cost.timeouts, strain);
    let replica_lag = strain.replica_lag.map(|lag| lag.as_secs_f64());
    let when = |holds: bool, seconds: f64| if holds { seconds } else { 0.0 };
    let asked = [
        (when(took > limits.slow_page || timeouts > 0, took), Cause::SlowPage),
        (when(blocked > 0, took * 4.0), Cause::Blocked),
        (when(busy.is_some_and(|busy| busy > 0), took * BUSY_PAUSE_PER_WRITE), Cause::Busy),
        (when(busy.is_none() || replica_lag.is_none(), took * BUSY_PAUSE_PER_WRITE), Cause::Unknown),
        (took * probes.iter().map(probe_strain).fold(0.0, f64::max), Cause::Probe),
        (replica_lag.map_or(0.0, |lag| when(lag > limits.replica_lag, lag)), Cause::ReplicaLag),
    ];
    let (seconds, cause) = asked.into_iter().rev().max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some((Duration::from_secs_f64(seconds.min(limits.pause_max)), cause)).filter(|(pause, _)| !pause.is_zero())
}

/// Pauses the permit, which the run holds, for as long as the signs of strain ask. Gives that pause with its reason,
/// and what the run is to do.
pub fn set(run: i64, permit: &str, limits: Limits, cost: Cost) -> (Option<(Duration, &'static str)>, Verdict) {
    let (mut collectors, mut waiters) = (Vec::new(), Vec::new());
    // pg_locks would make a page pay for each lock of each other session.
    locks::each(|lock| {
        waiters.extend(lock.is_awaited.then_some(lock.pid));
        collectors.extend(matches!(lock.advisory, Some(Key::Pair(RUN_LOCK_CLASS, _))).then_some(lock.pid));
    });
    locks::forget_activity();
    let strain =
        routine::call("_strain", &[("since", &cost.began), ("collectors", &collectors), ("waiters", &waiters)]);
    let probes = guard::latest_probes(run);
    let pause = pause(cost, &strain, &probes, limits).map(|(pause, cause)| (pause, cause.describe()));
    if let Some((pause, reason)) = pause {
        routine::run(
            "_pause_permit",
            &[("permit", &permit), ("run", &run), ("pause", &pause), ("reason", &reason), ("took", &cost.took)],
        );
    }
    let wait = pause.map(|(pause, reason)| Verdict::Wait(pause, reason));
    (
        pause,
        probes.first().and_then(|_| guard::stop_reason(run)).map(Verdict::Stop).or(wait).unwrap_or(Verdict::Continue),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { slow_page: 2.0, replica_lag: 1.5, pause_max: 30.0 };
    const QUICK: Cost = Cost { began: Moment(0), took: Duration::from_millis(100), timeouts: 0 };
    const IDLE: Strain = Strain { blocked: 0, busy: Some(0), replica_lag: Some(Duration::ZERO) };

    #[test]
    fn each_sign_asks_for_a_pause_and_none_asks_for_none() {
        let time = Duration::from_millis;
        let probe = |latency| vec![Probe { latency: time(latency), baseline: Some(time(100)), is_bad: false }];
        let probed = |latency| pause(QUICK, &IDLE, &probe(latency), LIMITS).map(|(_, cause)| cause);
        let cause = |cost, strain| pause(cost, &strain, &[], LIMITS).map(|(_, cause)| cause);
        assert_eq!(cause(QUICK, IDLE), None);
        assert_eq!(cause(QUICK, Strain { replica_lag: Some(time(1000)), ..IDLE }), None);
        assert_eq!(cause(Cost { took: time(3000), ..QUICK }, IDLE), Some(Cause::SlowPage));
        assert_eq!(cause(Cost { timeouts: 1, ..QUICK }, IDLE), Some(Cause::SlowPage));
        assert_eq!(cause(QUICK, Strain { blocked: 1, ..IDLE }), Some(Cause::Blocked));
        assert_eq!(cause(QUICK, Strain { busy: Some(1), ..IDLE }), Some(Cause::Busy));
        assert_eq!(cause(QUICK, Strain { busy: None, ..IDLE }), Some(Cause::Unknown));
        assert_eq!(cause(QUICK, Strain { replica_lag: None, ..IDLE }), Some(Cause::Unknown));
        assert_eq!([140, 300].map(probed), [None, Some(Cause::Probe)]);
        assert_eq!(cause(QUICK, Strain { replica_lag: Some(time(2000)), ..IDLE }), Some(Cause::ReplicaLag));
    }

    #[test]
    fn no_setting_makes_a_pause_longer_than_ten_minutes() {
        let limits = Limits::read(&mut Reader::new(Some(r#"{"pause_max": "never"}"#)).unwrap()).unwrap();
        let (cost, strain) = (Cost { took: Duration::from_hours(9000), ..QUICK }, Strain { blocked: 1, ..IDLE });
        assert_eq!(pause(cost, &strain, &[], limits), Some((Duration::from_mins(10), Cause::Blocked)));
    }

    #[test]
    fn more_strain_never_shortens_a_pause_and_none_passes_the_limit() {
        let mut random = fastrand::Rng::with_seed(9);
        let seconds = |cost, strain: &Strain, probe| {
            pause(cost, strain, &[probe], LIMITS).map_or(0.0, |(time, _)| time.as_secs_f64())
        };
        for _ in 0..1000 {
            let [took, latency, usual] = [(); 3].map(|()| Duration::from_secs_f64(random.f64()));
            let mut probe = Probe { latency, baseline: Some(usual), is_bad: false };
            let (mut cost, mut strain) = (Cost { took, ..QUICK }, IDLE);
            for _ in 0..12 {
                let before = seconds(cost, &strain, probe);
                match random.u8(..7) {
                    0 => cost.took *= 3,
                    1 => cost.timeouts += 1,
                    2 => strain.blocked += 1,
                    3 => strain.busy = strain.busy.map(|busy| busy + 1),
                    4 => strain.replica_lag = strain.replica_lag.map(|lag| lag + usual * 20),
                    5 => probe.latency *= 2,
                    _ => probe.is_bad = true,
                }
                assert!((before..=LIMITS.pause_max).contains(&seconds(cost, &strain, probe)), "{cost:?} {strain:?}");
            }
        }
    }
}
