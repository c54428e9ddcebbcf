//! Time zones and timestamps.

use std::ops::{Add, Sub};
use std::time::Duration;

use pgrx::pg_sys;

use super::raw::{Override, c_string};

/// A `timestamptz`, in microseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub i64);

impl Moment {
    /// PostgreSQL counts from here.
    pub const YEAR_2000: Self = Self(10_957 * 86_400_000_000);

    /// The infinities stay beyond every other time.
    pub fn from_2000(microseconds: i64) -> Self {
        Self(microseconds.saturating_add(Self::YEAR_2000.0))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_micros() as i64))
    }
}

impl Sub for Moment {
    type Output = Duration;

    /// Zero if the clock was put back in between.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

/// A `timestamptz`.
pub fn now() -> i64 {
    unsafe extern "C" {
        // Without pgrx's wrapper, which would cost more than the call.
        safe fn GetCurrentTimestamp() -> pg_sys::TimestampTz;
    }
    GetCurrentTimestamp()
}

/// When the server was started, as a `timestamptz`.
pub fn server_start() -> i64 {
    // SAFETY: a plain read of a global.
    unsafe { pg_sys::PgStartTime }
}

/// A date and time of day with no zone.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WallTime {
    pub year: i32,
    pub month: i32,
    pub day: i32,
    pub hour: i32,
    pub minute: i32,
    pub second: i32,
    pub microsecond: i32,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Zone(*mut pg_sys::pg_tz);

impl Zone {
    pub fn of_session() -> Self {
        // SAFETY: a plain read of a global, which is never null once the backend has started.
        Self(unsafe { pg_sys::session_timezone })
    }

    pub fn named(name: &str) -> Option<Self> {
        // SAFETY: the argument is terminated. Loaded zones are never freed.
        unsafe {
            let zone = pg_sys::pg_tzset(c_string(name).as_ptr());
            (!zone.is_null() && pg_sys::pg_tz_acceptable(zone)).then_some(Self(zone))
        }
    }

    /// `seconds` east of Greenwich, less than a day either way.
    pub fn fixed(seconds: i32) -> Self {
        // SAFETY: takes a number, and returns a zone that is never freed or null.
        let zone = unsafe { pg_sys::pg_tzset_offset((-seconds).into()) };
        assert!(!zone.is_null());
        Self(zone)
    }

    /// Runs `work` as if this were the session's zone.
    pub fn apply<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: every Zone holds a loaded zone.
        let _zone = unsafe { Override::new(&raw mut pg_sys::session_timezone, self.0) };
        work()
    }

    /// Seconds east of Greenwich at that moment.
    pub fn offset_of(self, moment: Moment) -> i32 {
        // SAFETY: a local number and a loaded zone. The result is null or a static struct.
        let parts = unsafe { pg_sys::pg_localtime(&moment.0.div_euclid(1_000_000), self.0).as_ref() };
        parts.map_or(0, |parts| parts.tm_gmtoff as i32)
    }

    /// Seconds east of Greenwich of an abbreviation in capitals, if this zone has ever used it.
    pub fn offset_named(self, abbreviation: &str) -> Option<i32> {
        let (name, now) = (c_string(abbreviation), Moment::from_2000(now()).0 / 1_000_000);
        let (mut offset, mut is_summer) = (0, 0);
        // SAFETY: a terminated string, local numbers and a loaded zone.
        unsafe { pg_sys::pg_interpret_timezone_abbrev(name.as_ptr(), &now, &mut offset, &mut is_summer, self.0) }
            .then_some(offset as i32)
    }

    /// Whether its clocks show UTC all year.
    pub fn is_utc(self) -> bool {
        let now = Moment::from_2000(now());
        [now, now + Duration::from_hours(183 * 24)].map(|moment| self.offset_of(moment)) == [0, 0]
    }

    /// Seconds east of Greenwich when this zone's clocks show `time`.
    pub fn offset_at(self, time: &WallTime) -> i32 {
        let mut parts = pg_sys::pg_tm {
            tm_year: time.year,
            tm_mon: time.month,
            tm_mday: time.day,
            tm_hour: time.hour,
            tm_min: time.minute,
            tm_sec: time.second,
            ..Default::default()
        };
        // SAFETY: a local struct and a loaded zone.
        -unsafe { pg_sys::DetermineTimeZoneOffset(&mut parts, self.0) }
    }
}
