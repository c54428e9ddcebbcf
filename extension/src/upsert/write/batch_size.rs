//! How many records the next batch takes.

use std::time::Duration;

use crate::upsert::settings::Batching;

#[derive(Clone, Copy, Debug)]
pub struct BatchSize {
    limits: Batching,
    learned: Option<usize>,
    current: usize,
    /// Growing back into a size that timed out would only time out again.
    ceiling: usize,
}

impl BatchSize {
    pub fn new(limits: Batching, learned: Option<usize>) -> Self {
        Self {
            limits,
            learned,
            current: learned.unwrap_or(limits.start).clamp(limits.min, limits.max),
            ceiling: limits.max,
        }
    }

    /// For a table on which each batch costs a statement for every shard or chunk.
    pub fn widen(&mut self) {
        if self.limits.has_usual_sizes {
            *self = Self::new(Batching { start: 1000, max: 2000, ..self.limits }, self.learned);
        }
    }

    pub fn get(&self) -> usize {
        self.current
    }

    pub fn observe(&mut self, records: usize, written: usize, took: Duration) {
        if written == 0 {
            return;
        }
        let fitting = |count: usize| (count as f64 * self.limits.target.div_duration_f64(took)) as usize;
        let next = if took > self.limits.target {
            fitting(records).min(self.current)
        } else {
            // Judged by the rows written, since the next batch may have to write all of its own.
            fitting(written).clamp(self.current, self.current * 2)
        };
        self.current = next.clamp(self.limits.min, self.ceiling);
    }

    pub fn halve(&mut self, records_that_timed_out: usize) {
        self.current = (records_that_timed_out.min(self.current) / 2).max(self.limits.min);
        self.ceiling = self.current;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Batching = Batching {
        start: 100,
        min: 25,
        max: 500,
        has_usual_sizes: true,
        target: Duration::from_millis(250),
        timeout: Duration::from_secs(10),
        retries: 3,
    };

    #[test]
    fn settles_on_what_the_target_allows() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..1000 {
            let per_row = Duration::from_micros(random.u64(1..20_000));
            let mut size = BatchSize::new(LIMITS, Some(random.usize(..1000)));
            for _ in 0..6 {
                size.observe(size.get(), size.get(), per_row * size.get() as u32);
            }
            let ideal = (LIMITS.target.div_duration_f64(per_row) as usize).clamp(25, 500);
            assert!(size.get().abs_diff(ideal) <= 1, "{size:?} for {per_row:?}");
        }
    }

    #[test]
    fn stays_in_bounds_and_learns_only_from_writes() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut size = BatchSize::new(LIMITS, None);
        for step in 0..10_000 {
            if step % 20 == 0 {
                size = BatchSize::new(LIMITS, Some(size.get()));
            }
            let (before, took) = (size.get(), Duration::from_millis(random.u64(..600)));
            let written = random.usize(..=before) * random.usize(..2);
            if random.u8(..20) == 0 {
                size.halve(before);
                assert_eq!(size.get(), (before / 2).max(25));
                continue;
            }
            size.observe(before, written, took);
            assert!((25..=500).contains(&size.get()));
            match (written, took > LIMITS.target) {
                (0, _) => assert_eq!(size.get(), before),
                (_, true) => assert!(size.get() < before || before == 25),
                (_, false) => assert!((before..=before * 2).contains(&size.get())),
            }
        }
    }
}
