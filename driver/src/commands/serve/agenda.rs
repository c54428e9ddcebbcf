//! What the database has said is due, and which of that may start now. It is only a note of the answers: each start is
//! decided by the database once more.

use std::time::{Duration, Instant};

/// A job that rests is asked about this often, in case it has been reopened.
const LOOK_AGAIN: Duration = Duration::from_mins(5);
const SOON: Duration = Duration::from_secs(1);
/// A job's refreshes pile up behind a run for this long, before a second run takes them.
const OVERTAKE_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Errand {
    Collect,
    Refresh,
}

enum Turn {
    Resting {
        look_at: Instant,
    },
    /// Another process runs it.
    Elsewhere {
        look_at: Instant,
    },
    /// It waits for one run of each of those jobs, and no longer, so that one which is always due cannot starve it.
    Due {
        since: Instant,
        behind: Vec<usize>,
    },
    Running,
}

struct Entry {
    turn: Turn,
    awaited: Vec<usize>,
    wants_refresh: bool,
    refreshes: usize,
    last_refresh: Option<Instant>,
    /// Attempts in a row of which the database may know nothing, and when the last of them ended.
    errors: Option<(u32, Instant)>,
}

impl Entry {
    fn pause_ends(&self, longest: Duration) -> Option<Instant> {
        self.errors.map(|(count, last)| last + Duration::from_secs(1 << count.min(20)).min(longest))
    }
}

pub struct Agenda {
    entries: Vec<Entry>,
    /// So many collect at once. One more may refresh, so that long runs hold up no refresh.
    most: usize,
    every: Duration,
    collecting: usize,
    refreshing: usize,
}

impl Agenda {
    /// At first each job is due, to be defined.
    pub fn new(awaited: Vec<Vec<usize>>, most: usize, every: Duration, now: Instant) -> Self {
        let entry = |awaited: Vec<usize>| Entry {
            turn: Turn::Due { since: now, behind: awaited.clone() },
            awaited,
            wants_refresh: false,
            refreshes: 0,
            last_refresh: None,
            errors: None,
        };
        Self { entries: awaited.into_iter().map(entry).collect(), most, every, collecting: 0, refreshing: 0 }
    }

    fn look_at(&self, job: usize) -> Option<Instant> {
        let entry = &self.entries[job];
        let (Turn::Resting { look_at } | Turn::Elsewhere { look_at }) = entry.turn else { return None };
        Some(look_at).max(entry.pause_ends(self.every))
    }

    pub fn next_look(&self) -> Option<Instant> {
        (0..self.entries.len()).filter_map(|job| self.look_at(job)).min()
    }

    /// With them, the jobs that they wait for, which may become due at the same moment.
    pub fn to_look_at(&self, now: Instant) -> Vec<usize> {
        let mut jobs =
            Vec::from_iter((0..self.entries.len()).filter(|&it| self.look_at(it).is_some_and(|at| at <= now)));
        let is_idle = |job: &usize| self.look_at(*job).is_some() && self.entries[*job].errors.is_none();
        jobs.extend(Vec::from_iter(jobs.iter().flat_map(|&job| &self.entries[job].awaited).copied().filter(is_idle)));
        jobs.sort();
        jobs.dedup();
        jobs
    }

    /// `waits` are the answers for `jobs`.
    pub fn note_waits(&mut self, jobs: &[usize], waits: &[Option<Duration>], now: Instant) {
        for (&job, wait) in jobs.iter().zip(waits) {
            match wait {
                None => self.entries[job].turn = Turn::Elsewhere { look_at: now + SOON },
                Some(Duration::ZERO) => self.entries[job].turn = Turn::Due { since: now, behind: Vec::new() },
                Some(wait) => self.rest(job, now + LOOK_AGAIN.min(*wait)),
            }
        }
        for (&job, _) in jobs.iter().zip(waits).filter(|(_, wait)| **wait == Some(Duration::ZERO)) {
            let is_busy = |other: &usize| !matches!(self.entries[*other].turn, Turn::Resting { .. });
            let behind = self.entries[job].awaited.iter().copied().filter(is_busy).collect();
            self.entries[job].turn = Turn::Due { since: now, behind };
        }
    }

    pub fn note_refreshes(&mut self, is_due: impl Fn(usize) -> bool) {
        self.entries.iter_mut().enumerate().for_each(|(job, entry)| entry.wants_refresh = is_due(job));
    }

    fn rest(&mut self, job: usize, look_at: Instant) {
        if matches!(std::mem::replace(&mut self.entries[job].turn, Turn::Resting { look_at }), Turn::Resting { .. }) {
            return;
        }
        for entry in &mut self.entries {
            if let Turn::Due { behind, .. } = &mut entry.turn {
                behind.retain(|other| *other != job);
            }
        }
    }

    pub fn start(&mut self, now: Instant) -> Option<(usize, Errand)> {
        if self.collecting + self.refreshing > self.most {
            return None;
        }
        let ready = self.entries.iter().enumerate().filter_map(|(job, entry)| match &entry.turn {
            Turn::Due { since, behind } if behind.is_empty() => Some((since, job)),
            _ => None,
        });
        if let Some((_, job)) = ready.min().filter(|_| self.collecting < self.most) {
            (self.entries[job].turn, self.collecting) = (Turn::Running, self.collecting + 1);
            return Some((job, Errand::Collect));
        }
        let may_refresh = |entry: &Entry| {
            let may_overtake = entry.refreshes == 1 && entry.last_refresh.is_some_and(|it| now >= it + OVERTAKE_AFTER);
            let has_paused = entry.pause_ends(Duration::from_mins(1)).is_none_or(|end| end <= now);
            entry.wants_refresh && (entry.refreshes == 0 || may_overtake) && has_paused
        };
        let wanted = self.entries.iter_mut().enumerate().filter(|(_, entry)| may_refresh(entry));
        let (job, entry) = wanted.min_by_key(|(_, entry)| entry.last_refresh)?;
        (entry.wants_refresh, entry.last_refresh) = (false, Some(now));
        (entry.refreshes, self.refreshing) = (entry.refreshes + 1, self.refreshing + 1);
        Some((job, Errand::Refresh))
    }

    pub fn end(&mut self, job: usize, errand: Errand, has_erred: bool, now: Instant) {
        let entry = &mut self.entries[job];
        let errors = entry.errors.map_or(0, |(count, _)| count);
        entry.errors = has_erred.then_some((errors + 1, now));
        if errand == Errand::Collect {
            self.collecting -= 1;
            return self.rest(job, now);
        }
        (entry.wants_refresh, entry.refreshes, self.refreshing) = (false, entry.refreshes - 1, self.refreshing - 1);
        // It may have left work for an ordinary run.
        if let Turn::Resting { look_at } = &mut entry.turn {
            *look_at = (now + SOON).min(*look_at);
        }
    }

    /// The errors may have been the database's.
    pub fn forgive(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.errors = None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_that_are_always_due_all_get_turns_within_the_bounds_and_in_their_order() {
        for seed in 0..200 {
            let (mut random, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
            let (count, most) = (random.usize(1..8), random.usize(1..4));
            let awaited =
                Vec::from_iter((0..count).map(|job| Vec::from_iter((0..job).filter(|_| random.u8(..3) == 0))));
            let mut agenda = Agenda::new(awaited.clone(), most, Duration::from_secs(5), now);
            let (mut going_on, mut ended) = (Vec::new(), vec![[0; 2]; count]);
            for _ in 0..600 {
                now += Duration::from_secs(1);
                let jobs = agenda.to_look_at(now);
                agenda.note_waits(&jobs, &vec![Some(Duration::ZERO); jobs.len()], now);
                agenda.note_refreshes(|_| true);
                while let Some((job, errand)) = agenda.start(now) {
                    assert!(errand == Errand::Refresh || awaited[job].iter().all(|&it| ended[it][0] > 0), "{seed}");
                    assert!(errand == Errand::Refresh || !going_on.contains(&(job, errand)), "{seed}");
                    going_on.push((job, errand));
                }
                let collecting = going_on.iter().filter(|(_, errand)| *errand == Errand::Collect).count();
                assert!(collecting <= most && going_on.len() <= most + 1, "{seed}");
                if !going_on.is_empty() {
                    let (job, errand) = going_on.swap_remove(random.usize(..going_on.len()));
                    agenda.end(job, errand, random.u8(..9) == 0, now);
                    ended[job][errand as usize] += 1;
                }
            }
            assert!(ended.as_flattened().iter().all(|&runs| runs >= 3), "{seed}: {ended:?}");
        }
    }
}
