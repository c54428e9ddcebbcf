//! The claimed events, in order within each key.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use crate::database::Event;

#[derive(Default)]
pub struct Lanes {
    /// Each is the first of its key.
    ready: VecDeque<Event>,
    /// What follows the event that is ready, being sent or failed, for each key that has one.
    waiting: HashMap<String, VecDeque<Event>>,
    /// Those that are not yet known to be delivered or given back.
    count: usize,
    bytes: usize,
}

impl Lanes {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn forget(&mut self, event: &Event) {
        self.count -= 1;
        self.bytes -= event.payload.len();
    }

    pub fn add(&mut self, event: Event) {
        self.count += 1;
        self.bytes += event.payload.len();
        match event.key.clone().map(|key| self.waiting.entry(key)) {
            Some(Entry::Occupied(mut lane)) => return lane.get_mut().push_back(event),
            Some(Entry::Vacant(lane)) => drop(lane.insert(VecDeque::new())),
            None => {}
        }
        self.ready.push_back(event);
    }

    pub fn take(&mut self) -> Option<Event> {
        self.ready.pop_front()
    }

    pub fn delivered(&mut self, event: &Event) {
        self.forget(event);
        let Some(key) = &event.key else { return };
        match self.waiting.get_mut(key).and_then(VecDeque::pop_front) {
            Some(next) => self.ready.push_back(next),
            None => drop(self.waiting.remove(key)),
        }
    }

    /// The database has taken back a failed event, and with it the rest of its key.
    pub fn given_back(&mut self, event: &Event) {
        let rest = event.key.as_ref().and_then(|key| self.waiting.remove(key)).unwrap_or_default();
        rest.iter().chain([event]).for_each(|event| self.forget(event));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_one_event_out_at_a_time_in_order_and_none_after_a_failure() {
        let mut random = fastrand::Rng::with_seed(22);
        for _ in 0..300 {
            let (mut lanes, mut sending, mut failed) = (Lanes::default(), Vec::<Event>::new(), Vec::new());
            // For each key, the ids that are neither delivered nor given back.
            let mut open = [const { VecDeque::new() }; 3];
            let key_of = |event: &Event| event.key.as_ref().unwrap().len();
            for id in 0..200 {
                match random.u8(..8) {
                    0..3 => {
                        let key = random.usize(..3);
                        open[key].push_back(id);
                        let (topic, payload, emitted_at) = (String::new(), "{}".into(), std::time::UNIX_EPOCH);
                        lanes.add(Event { id, topic, key: Some("k".repeat(key)), payload, emitted_at });
                    }
                    3..6 if !sending.is_empty() => {
                        let event = sending.swap_remove(random.usize(..sending.len()));
                        lanes.delivered(&event);
                        open[key_of(&event)].pop_front();
                    }
                    6 => failed.extend(sending.pop()),
                    _ => failed.drain(..).for_each(|event| {
                        lanes.given_back(&event);
                        open[key_of(&event)].clear();
                    }),
                }
                sending.extend(std::iter::from_fn(|| lanes.take()));
                let mut out: Vec<_> = sending.iter().chain(&failed).map(|event| (key_of(event), event.id)).collect();
                out.sort();
                assert_eq!(out, (0..3).filter_map(|key| Some((key, *open[key].front()?))).collect::<Vec<_>>());
                assert_eq!(lanes.count(), open.iter().map(VecDeque::len).sum::<usize>());
                assert_eq!(lanes.bytes(), lanes.count() * 2);
            }
        }
    }
}
