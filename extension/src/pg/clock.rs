//! Time zones and timestamps.

use pgrx::pg_sys;

use super::{Override, c_string};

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

#[derive(Clone, Copy)]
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
