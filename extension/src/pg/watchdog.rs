//! Deadlines inside one statement.
//!
//! `statement_timeout` cannot bound part of a function, so a batch has a timer of its own, which fires once and cancels
//! the way a client would. `lock_timeout` starts again with each wait, so each safe point subtracts the last wait from
//! it, which makes it a budget for the whole call.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use pgrx::pg_sys;

use self::timeout::{LOCK_TIMEOUT, STATEMENT_TIMEOUT, TimeoutId, USER_TIMEOUT};
use super::catch::{Ending, catch, guarded};
use super::clock::now;
use super::error::{Error, Result, SqlState};
use super::raw::Override;
use super::{give_way, roles, settings};

/// PostgreSQL's `utils/timeout.h`, which pgrx leaves out; see `build.rs`.
#[allow(dead_code, non_camel_case_types, non_upper_case_globals)]
mod timeout {
    include!(concat!(env!("OUT_DIR"), "/timeout.rs"));
}

/// Times are in microseconds.
const MILLISECOND: i64 = 1000;

/// The cancel that is pending, or has been raised, is ours.
static CANCELLED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Off,
    Running,
    Watching,
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::Off) };
    static LOCK_TIME_LEFT: Cell<i64> = const { Cell::new(0) };
    /// The start time of the last lock wait that was subtracted from `LOCK_TIME_LEFT`.
    static LAST_WAIT: Cell<i64> = const { Cell::new(0) };
    static HAS_WAITED_TOO_LONG: Cell<bool> = const { Cell::new(false) };
}

/// The signal handler.
extern "C-unwind" fn cancel() {
    // SAFETY: the two flags are there to be set by signal handlers.
    unsafe {
        // A cancel that is already pending is the caller's, and must not be taken for ours.
        if (&raw const pg_sys::QueryCancelPending).read_volatile() == 0 {
            CANCELLED.store(true, SeqCst);
            (&raw mut pg_sys::QueryCancelPending).write_volatile(1);
            (&raw mut pg_sys::InterruptPending).write_volatile(1);
        }
    }
}

/// When the latest wait for a lock began, and when `lock_timeout` would have ended it.
fn lock_wait() -> std::ops::Range<i64> {
    // SAFETY: plain reads of a timer that always exists.
    unsafe { timeout::get_timeout_start_time(LOCK_TIMEOUT)..timeout::get_timeout_finish_time(LOCK_TIMEOUT) }
}

fn has_statement_timer() -> bool {
    // SAFETY: a plain read of a timer that always exists.
    unsafe { timeout::get_timeout_active(STATEMENT_TIMEOUT) }
}

/// Whether this is a write, or one of our own steps around it.
pub(super) fn is_at_work() -> bool {
    STATE.get() != State::Off || roles::acts_as_owner()
}

/// It raises no error, so PostgreSQL's own code may call it.
pub(super) fn between_records() {
    if STATE.get() == State::Watching {
        count_wait();
    }
    if is_at_work() {
        give_way::now_and_then();
    }
}

/// Subtracts the latest lock wait from the budget. PostgreSQL notes only when a wait began, so it is counted up to now.
fn count_wait() {
    let began = lock_wait().start;
    if LAST_WAIT.replace(began) != began {
        let waited = now().min(lock_wait().end) - began;
        // A trigger can have a lock_timeout of its own, and catch it.
        if LOCK_TIME_LEFT.replace(LOCK_TIME_LEFT.get() - waited) <= 0 {
            HAS_WAITED_TOO_LONG.set(true);
            cancel();
        }
    }
    // SAFETY: the setting takes any positive number, and `watch` puts it back.
    unsafe { pg_sys::LockTimeout = next_lock_timeout() };
}

/// In milliseconds. A shorter one of the session's own stands.
fn next_lock_timeout() -> c_int {
    // SAFETY: a plain read of a global.
    let own = Some(unsafe { pg_sys::LockTimeout }).filter(|&own| own > 0).unwrap_or(c_int::MAX);
    (LOCK_TIME_LEFT.get() / MILLISECOND).clamp(1, own.into()) as c_int
}

/// How long this transaction can wait for a row without making another session the victim of a deadlock. The victim is
/// the session whose wait reaches `deadlock_timeout` while the deadlock exists.
pub fn safe_wait() -> Duration {
    // SAFETY: plain reads, and a look at a lock that a transaction with an id holds.
    unsafe {
        let id = pg_sys::GetTopTransactionIdIfAny();
        let own = pg_sys::LOCKTAG {
            locktag_field1: id.into_inner(),
            locktag_type: pg_sys::LockTagType::LOCKTAG_TRANSACTION as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
            ..Default::default()
        };
        let is_awaited =
            id != pg_sys::InvalidTransactionId && pg_sys::LockHasWaiters(&own, pg_sys::ExclusiveLock as c_int, false);
        let waited = if is_awaited { now() - pg_sys::GetCurrentTransactionStartTimestamp() } else { 0 };
        Duration::from_micros((i64::from(pg_sys::DeadlockTimeout) * MILLISECOND * 3 / 4 - waited).max(0) as u64)
    }
}

pub struct Watchdog {
    /// `None` in a call made by a trigger of another call, whose limits then cover both.
    timer: Option<TimeoutId>,
    lock_timeout: Duration,
    timed_out: Cell<bool>,
    /// The part of the lock budget that a wait for rows may not use, in microseconds.
    withheld: Cell<i64>,
}

impl Watchdog {
    pub fn start(lock_timeout: Duration, gives_way: bool) -> Self {
        static TIMER: OnceLock<TimeoutId> = OnceLock::new();
        let timer = (STATE.get() == State::Off).then(|| {
            // SAFETY: the handler only sets flags.
            let timer =
                *TIMER.get_or_init(|| unsafe { guarded(|| timeout::RegisterTimeout(USER_TIMEOUT, Some(cancel))) });
            LOCK_TIME_LEFT.set(lock_timeout.as_micros() as i64);
            give_way::set(gives_way);
            STATE.set(State::Running);
            timer
        });
        Self { timer, lock_timeout, timed_out: false.into(), withheld: 0.into() }
    }

    /// Runs `work` under the call's lock budget and, if given, a timeout. After an error the caller must roll back or
    /// pass it on.
    pub fn watch<T>(&self, timeout: Option<Duration>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(timer) = self.timer.filter(|_| STATE.get() == State::Running) else { return work() };
        let had_statement_timer = has_statement_timer();
        let result = settings::with(c"lock_timeout", &next_lock_timeout().to_string(), Ending::Keep, || {
            if let Some(timeout) = timeout {
                // SAFETY: the timer is registered.
                unsafe { guarded(|| timeout::enable_timeout_at(timer, now() + timeout.as_micros() as i64)) };
            }
            LAST_WAIT.set(lock_wait().start);
            STATE.set(State::Watching);
            let result = catch(work);
            count_wait();
            STATE.set(State::Running);
            // SAFETY: the timer is registered, and disabling it raises no error.
            unsafe { timeout::disable_timeout(timer, false) };
            result
        });
        let result = self.outcome(result, had_statement_timer);
        self.give_back();
        result
    }

    /// Tells our own cancels from the caller's.
    fn outcome<T>(&self, result: Result<T>, had_statement_timer: bool) -> Result<T> {
        let (is_cancelled, has_waited_too_long) = (CANCELLED.swap(false, SeqCst), HAS_WAITED_TOO_LONG.take());
        if !is_cancelled || had_statement_timer != has_statement_timer() {
            return result.map_err(|error| self.explain(error));
        }
        // SAFETY: if the work ended before it noticed our cancel, that is withdrawn.
        unsafe { (&raw mut pg_sys::QueryCancelPending).write_volatile(0) };
        match result {
            Err(error) if error.code != SqlState::QUERY_CANCELED => Err(self.explain(error)),
            _ if has_waited_too_long => Err(self.gave_way()),
            _ => {
                self.timed_out.set(true);
                Err(Error::new(SqlState::QUERY_CANCELED, "a batch ran past batch_timeout"))
            }
        }
    }

    fn explain(&self, error: Error) -> Error {
        match error.code {
            SqlState::LOCK_NOT_AVAILABLE if LOCK_TIME_LEFT.get() < MILLISECOND => self.gave_way(),
            SqlState::LOCK_NOT_AVAILABLE if error.fields.hint.is_none() => error.hint("Try again later."),
            _ => error,
        }
    }

    fn gave_way(&self) -> Error {
        let gave_way = |message| Error::new(SqlState::LOCK_NOT_AVAILABLE, message);
        if self.withheld.get() > 0 {
            return gave_way("gave way to another session's lock on a row".into())
                .hint("Try again later. A wait for a row ends before deadlock_timeout.");
        }
        let limit = humantime::format_duration(self.lock_timeout);
        gave_way(format!("gave way after waiting up to {limit} for other sessions' locks"))
            .hint("Try again later, or raise the lock_timeout setting.")
    }

    /// Runs a statement that locks rows, within [`safe_wait`]. `work` is told whether it may wait at all.
    pub fn avoiding_deadlock<T>(&self, work: impl FnOnce(bool) -> T) -> T {
        let safe_wait = safe_wait().as_micros() as i64;
        if safe_wait < MILLISECOND {
            return work(false);
        }
        self.withheld.set((LOCK_TIME_LEFT.get() - safe_wait).max(0));
        LOCK_TIME_LEFT.set(LOCK_TIME_LEFT.get() - self.withheld.get());
        // SAFETY: the setting takes any positive number.
        let _shorter = unsafe { Override::new(&raw mut pg_sys::LockTimeout, next_lock_timeout()) };
        let result = work(true);
        self.give_back();
        result
    }

    fn give_back(&self) {
        LOCK_TIME_LEFT.set(LOCK_TIME_LEFT.get() + self.withheld.take());
    }

    /// Whether the last error was our own timeout. Answers once.
    pub fn take_timeout(&self) -> bool {
        self.timed_out.take()
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.give_back();
        if self.timer.is_some() {
            STATE.set(State::Off);
        }
    }
}
