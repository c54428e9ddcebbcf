//! Deadlines inside one statement.
//!
//! `statement_timeout` cannot bound part of a function, and `lock_timeout` starts again with each
//! wait. So a timer ticks while we work. Its handler adds up the time spent waiting for locks,
//! watches the batch's deadline, and cancels the way a client would. It also offers the core to
//! whoever waits for it.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use pgrx::pg_sys::{self, ffi::pg_guard_ffi_boundary};

use super::catch::catch;
use super::clock::now;
use crate::base::error::{Error, Result, SqlState};

unsafe extern "C-unwind" {
    fn RegisterTimeout(id: c_int, handler: extern "C" fn()) -> c_int;
    fn enable_timeout_every(id: c_int, first: pg_sys::TimestampTz, every_ms: c_int);
    fn disable_timeout(id: c_int, keep_indicator: bool);
    fn get_timeout_active(id: c_int) -> bool;
}

const STATEMENT_TIMEOUT: c_int = 3;
const USER_TIMEOUT: c_int = if cfg!(any(feature = "pg15", feature = "pg16")) { 12 } else { 13 };
const TICK_MS: c_int = 1;
const TICK_US: i64 = TICK_MS as i64 * 1000;
const WAIT_CLASS: u32 = 0xFF00_0000;

// Shared with the signal handler. Times are in microseconds.
static TICKING: AtomicBool = AtomicBool::new(false);
static ARMED: AtomicBool = AtomicBool::new(false);
static CANCELLED: AtomicBool = AtomicBool::new(false);
static DEADLINE: AtomicI64 = AtomicI64::new(0);
static LOCK_TIME_LEFT: AtomicI64 = AtomicI64::new(0);
static LAST_TICK: AtomicI64 = AtomicI64::new(0);

extern "C" fn tick() {
    super::give_way::after_working(TICK_US);
    let now = now();
    let elapsed = now - LAST_TICK.swap(now, SeqCst);
    if !ARMED.load(SeqCst) {
        return;
    }
    // SAFETY: the wait event always points to a word of this backend, and the two flags are there
    // to be set by signal handlers.
    unsafe {
        if pg_sys::my_wait_event_info.read_volatile() & WAIT_CLASS == pg_sys::PG_WAIT_LOCK {
            LOCK_TIME_LEFT.fetch_sub(elapsed, SeqCst);
        }
        let overdue = LOCK_TIME_LEFT.load(SeqCst) <= 0 || now >= DEADLINE.load(SeqCst);
        // A cancel that is already pending is the caller's, and must not be taken for ours.
        if overdue && (&raw const pg_sys::QueryCancelPending).read_volatile() == 0 {
            ARMED.store(false, SeqCst);
            CANCELLED.store(true, SeqCst);
            (&raw mut pg_sys::QueryCancelPending).write_volatile(1);
            (&raw mut pg_sys::InterruptPending).write_volatile(1);
        }
    }
}

pub struct Watchdog {
    /// `None` in a call made by a trigger of another call, whose limits then cover both.
    timer: Option<c_int>,
    lock_timeout: Duration,
    timed_out: std::cell::Cell<bool>,
}

impl Watchdog {
    pub fn start(lock_timeout: Duration) -> Self {
        static TIMER: OnceLock<c_int> = OnceLock::new();
        let timer = (!TICKING.load(SeqCst)).then(|| {
            // SAFETY: the handler touches only atomics and the globals meant for it.
            unsafe {
                let timer = *TIMER.get_or_init(|| pg_guard_ffi_boundary(|| RegisterTimeout(USER_TIMEOUT, tick)));
                LOCK_TIME_LEFT.store(lock_timeout.as_micros() as i64, SeqCst);
                LAST_TICK.store(now(), SeqCst);
                pg_guard_ffi_boundary(|| enable_timeout_every(timer, now() + TICK_US, TICK_MS));
                TICKING.store(true, SeqCst);
                timer
            }
        });
        Self { timer, lock_timeout, timed_out: false.into() }
    }

    /// Runs `work` under the call's lock budget and, if given, a timeout. After an error the
    /// caller must roll back or pass it on.
    pub fn watch<T>(&self, timeout: Option<Duration>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.timer.is_none() {
            return work();
        }
        // SAFETY: reads the state of a timeout that every backend registers.
        let statement_timer_runs = || unsafe { get_timeout_active(STATEMENT_TIMEOUT) };
        let had_statement_timer = statement_timer_runs();
        DEADLINE.store(timeout.map_or(i64::MAX, |timeout| now() + timeout.as_micros() as i64), SeqCst);
        ARMED.store(true, SeqCst);
        let result = catch(work).map_err(|error| match error.code {
            SqlState::LOCK_NOT_AVAILABLE if error.fields.hint.is_none() => error.hint("Try again later."),
            _ => error,
        });
        ARMED.store(false, SeqCst);
        if !CANCELLED.swap(false, SeqCst) || had_statement_timer != statement_timer_runs() {
            return result;
        }
        if !matches!(&result, Err(error) if error.code == SqlState::QUERY_CANCELED) {
            // SAFETY: the work ended before it noticed our cancel, which is withdrawn.
            unsafe { (&raw mut pg_sys::QueryCancelPending).write_volatile(0) };
            result?;
        }
        if LOCK_TIME_LEFT.load(SeqCst) <= 0 {
            let limit = humantime::format_duration(self.lock_timeout);
            return Err(Error::new(
                SqlState::LOCK_NOT_AVAILABLE,
                format!("gave way after waiting {limit} for other sessions' locks"),
            )
            .hint("Try again later, or raise the lock_timeout setting."));
        }
        self.timed_out.set(true);
        Err(Error::new(SqlState::QUERY_CANCELED, "a batch ran past batch_timeout"))
    }

    /// Whether the last error was our own timeout. Answers once.
    pub fn take_timeout(&self) -> bool {
        self.timed_out.take()
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some(timer) = self.timer {
            // SAFETY: the timer is registered, and disabling it raises no error.
            unsafe { disable_timeout(timer, false) };
            TICKING.store(false, SeqCst);
        }
    }
}
