//! A permit is an advisory lock. Its line is made of locks too: each waiter and holder takes shared locks, its stamps,
//! whose keys spell the permit, a kind and a time. So asking writes nothing, survives a rollback, and leaves nothing
//! behind when a session dies.

use std::time::Duration;

use pgrx::pg_sys;

use crate::base::clock;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::clock::Moment;
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::function::Function;
use crate::pg::locks::{self, Key, Mode, Scope};
use crate::pg::value::BaseType;
use crate::pg::{Value, holder, memory, own_table, routine, sleep};

sql_function!("intake_ask_permit", ask_permit);
sql_function!("intake_give_up_permit", give_up_permit);
sql_function!("intake_permit_state", permit_state);
sql_function!("intake_commit_and_sleep", commit_and_sleep);

/// As in `intake._lock_class`.
const LOCK_CLASS: i32 = 0x6974_6b02;
/// A waiter that has not asked for this long has left the line.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const RESTAMP_AFTER: Duration = Duration::from_millis(100);
/// A pause holds up other owners' jobs too. The view `intake.permits` has this as well.
pub const LONGEST_PAUSE: Duration = Duration::from_mins(10);
/// In milliseconds.
const LONGEST_SLEEP: i32 = 1000;

/// A waiter has two stamps: when it arrived, and when it last asked. A holder's says how it took the permit.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Arrived = 1,
    Asked,
    Call,
    Turn,
    Page,
}

#[derive(Clone, Copy)]
struct Stamp {
    pid: i32,
    kind: Kind,
    at: Moment,
}

#[derive(Default)]
pub struct Pause {
    /// What is left of it, if the permit is paused.
    pub rest: Option<Duration>,
    /// The last pause with the page before it, by which waiters can tell when to ask again.
    pub cycle: Option<Duration>,
    pub paused_by: Option<i64>,
}

pub struct Asked {
    /// `None` once the permit is held.
    pub waited: Option<Duration>,
    pub ahead: usize,
    pub pause: Pause,
}

/// The permit as it was when it was looked at, and what this session has done to it since.
pub struct Permit<'a> {
    name: &'a str,
    key: i32,
    now: Moment,
    stamps: Vec<Stamp>,
}

impl<'a> Permit<'a> {
    pub fn named(name: &'a str) -> Result<Self> {
        let hash = memory::scratch(|memory| {
            let hashtext = Function::new(memory, pg_sys::F_HASHTEXT, [BaseType::TEXT]);
            hashtext.call(pg_sys::DEFAULT_COLLATION_OID, [memory.text(name)]).map_or(0, Value::as_i32)
        });
        let mut permit = Self { name, key: hash & i32::MAX, now: clock::now()?, stamps: Vec::new() };
        locks::each(|lock| {
            if let Some(Key::One(key)) = lock.advisory.filter(|_| lock.is_held && lock.is_in_this_database) {
                permit.stamps.extend(permit.read_stamp(lock.pid, key));
            }
        });
        Ok(permit)
    }

    fn lock(&self) -> Key {
        Key::Pair(LOCK_CLASS, self.key)
    }

    /// 18 bits of the permit, 3 of the kind and 42 of milliseconds.
    fn key_of(&self, stamp: Stamp) -> Key {
        Key::One(i64::from(self.key & 0x3_FFFF) << 45 | (stamp.kind as i64) << 42 | (stamp.at.0 / 1000))
    }

    fn read_stamp(&self, pid: i32, key: i64) -> Option<Stamp> {
        let at = Moment((key & ((1 << 42) - 1)) * 1000);
        let stamps =
            [Kind::Arrived, Kind::Asked, Kind::Call, Kind::Turn, Kind::Page].map(|kind| Stamp { pid, kind, at });
        stamps.into_iter().find(|&stamp| self.key_of(stamp) == Key::One(key))
    }

    fn stamp(&mut self, kind: Kind, scope: Scope) {
        let stamp = Stamp { pid: locks::own_pid(), kind, at: Moment(self.now.0 / 1000 * 1000) };
        self.key_of(stamp).try_lock(Mode::Shared, scope);
        self.stamps.push(stamp);
        // The other stamps go with one of these, or with a run.
        if matches!(kind, Kind::Arrived | Kind::Call) {
            holder::watch(self.key_of(stamp), Mode::Shared);
        }
    }

    /// Takes back some of this session's stamps, and says whether there were any.
    fn unstamp(&mut self, is_wanted: impl Fn(&Stamp) -> bool) -> bool {
        let gone: Vec<_> = self.stamps.extract_if(.., |it| it.pid == locks::own_pid() && is_wanted(it)).collect();
        gone.iter().filter(|&&stamp| self.key_of(stamp).unlock(Mode::Shared)).count() > 0
    }

    fn has_stamp(&self, kinds: &[Kind]) -> bool {
        self.stamps.iter().any(|stamp| stamp.pid == locks::own_pid() && kinds.contains(&stamp.kind))
    }

    /// When each waiter arrived, and its process, in the order of the line.
    fn line(&self) -> Vec<(Moment, i32)> {
        let asking = self.stamps.iter().filter(|it| it.kind == Kind::Asked && self.now - it.at < LONGEST_SILENCE);
        let arrival = |pid| self.stamps.iter().filter(|it| it.pid == pid).map(|it| (it.at, pid)).min();
        let mut line: Vec<_> = asking.filter_map(|stamp| arrival(stamp.pid)).collect();
        line.sort_unstable();
        line.dedup();
        line
    }

    /// `None` if the permit has no row yet.
    fn pause(&self) -> Option<Pause> {
        own_table::read(c"_permit", c"_permit_pkey", &[&self.name], |row| {
            let until = row.get::<Option<Moment>>("paused_until").unwrap_or_default();
            Pause {
                // One that would last longer than any may was set by 0.1.0, or before the clock was put back.
                rest: Some(until - self.now).filter(|rest| !rest.is_zero() && *rest <= LONGEST_PAUSE),
                cycle: row.get::<Option<Duration>>("cycle").filter(|&cycle| self.now < until + 2 * cycle),
                paused_by: row.get("paused_by"),
            }
        })
    }

    /// Takes the permit as a holder of that kind, or a place in its line.
    pub fn ask(&mut self, holder: Kind) -> Asked {
        let (line, is_held) = (self.line(), self.has_stamp(&[Kind::Call, Kind::Turn]));
        let place = line.iter().position(|&(_, pid)| pid == locks::own_pid());
        let ahead = if is_held { 0 } else { place.unwrap_or(line.len()) };
        let may_take = !is_held && (ahead == 0 || self.has_stamp(&[Kind::Page]));
        let has_lock = may_take && self.lock().try_lock(Mode::Exclusive, Scope::Session);
        if has_lock {
            self.stamp(holder, Scope::Session);
        }
        // Read after the lock is taken, since its last holder may have only just committed a pause.
        let pause = self.pause().unwrap_or_else(|| {
            routine::run("_name_permit", &[("permit", &self.name)]);
            Pause::default()
        });
        if is_held || has_lock && pause.rest.is_none() {
            self.leave_line();
            return Asked { waited: None, ahead, pause };
        }
        self.release(holder);
        let now = self.now;
        if place.is_none() {
            self.leave_line();
            self.stamp(Kind::Arrived, Scope::Session);
        }
        if place.is_none() || self.unstamp(|stamp| stamp.kind == Kind::Asked && now - stamp.at > RESTAMP_AFTER) {
            self.stamp(Kind::Asked, Scope::Session);
        }
        Asked { waited: Some(place.map_or(Duration::ZERO, |place| now - line[place].0)), ahead, pause }
    }

    pub fn leave_line(&mut self) {
        self.unstamp(|stamp| matches!(stamp.kind, Kind::Arrived | Kind::Asked));
    }

    /// Says whether it was held as that kind.
    pub fn release(&mut self, holder: Kind) -> bool {
        self.unstamp(|stamp| stamp.kind == holder) && self.lock().unlock(Mode::Exclusive)
    }

    /// Holds the permit, which this session has, until the transaction ends, whether that commits or not.
    pub fn hold_for_transaction(&mut self) {
        self.lock().try_lock(Mode::Exclusive, Scope::Transaction);
        self.stamp(Kind::Page, Scope::Transaction);
    }

    pub fn describe_holder(&self) -> String {
        routine::call("_describe_holder", &[("permit", &self.name)])
    }
}

fn ask_permit(call: &Call) -> Answer<'_> {
    Ok(Some(Permit::named(call.required_text("permit")?)?.ask(Kind::Call).waited.is_none().into()))
}

fn give_up_permit(call: &Call) -> Answer<'_> {
    let mut permit = Permit::named(call.text("permit").unwrap_or_default())?;
    permit.leave_line();
    Ok(Some((permit.release(Kind::Turn) || !call.get::<bool>("only_a_turn") && permit.release(Kind::Call)).into()))
}

fn permit_state(call: &Call) -> Answer<'_> {
    let permit = Permit::named(call.required_text("permit")?)?;
    let holding = permit.stamps.iter().filter(|stamp| !matches!(stamp.kind, Kind::Arrived | Kind::Asked));
    let (since, holder) = holding.map(|stamp| (stamp.at, stamp.pid)).min().unzip();
    let is_kept = permit.has_stamp(&[Kind::Call, Kind::Turn]);
    call.row(&[("holder", &holder), ("since", &since), ("waiters", &permit.line().len()), ("is_kept", &is_kept)])
}

fn commit_and_sleep(call: &Call) -> Answer<'_> {
    if !sleep::commit_and_sleep(call, call.required("milliseconds")?.as_i32().min(LONGEST_SLEEP)) {
        return Err(Error::new(
            SqlState::ACTIVE_TRANSACTION,
            "intake.await_permit cannot wait inside a transaction block",
        )
        .hint("Call it on its own before BEGIN, so that it holds no snapshot."));
    }
    // A procedure's result is ignored, but must not be NULL.
    Ok(Some(Value::void()))
}
