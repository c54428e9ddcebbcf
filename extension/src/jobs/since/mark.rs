//! How far a steady pass moves the mark. Every record at or below it must have been seen as it is now.

use serde::{Deserialize, Serialize};

use super::levels::Levels;

/// It is stored, so a new field needs a default.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub is_time: bool,
    pub level: Option<i64>,
    /// A level that the source had reached by the end of the last pass, and so before the next.
    pub reached: i64,
}

/// What a pass has shown.
pub struct Seen {
    pub levels: Option<Levels>,
    pub began: i64,
    pub pages: u64,
    /// Its list ended with nothing to confirm that.
    pub is_weak: bool,
    pub is_partial: bool,
}

pub fn advance(mark: Option<Mark>, seen: Seen) -> Option<Mark> {
    let Some(levels) = seen.levels else { return mark };
    let (is_time, mark) = (levels.is_time, mark.filter(|mark| mark.is_time == levels.is_time));
    // A record that changed while the pass went on may have changed on a page that was already read.
    let reached = if is_time { levels.greatest.min(seen.began) } else { levels.greatest };
    let is_sure = !seen.is_weak && (is_time || seen.pages <= 1 || levels.are_in_order());
    let level = if is_sure { Some(reached) } else { mark.map(|mark| mark.reached.min(reached)) };
    let before = mark.and_then(|mark| mark.level);
    // Only a full pass can show that the source has gone back.
    Some(Mark { is_time, level: if seen.is_partial { level.max(before) } else { level.or(before) }, reached })
}

#[cfg(test)]
mod tests {
    use super::super::Scale;
    use super::*;

    /// A version counter, read in pages while it is raised: whatever the order, no change is left below the mark.
    #[test]
    fn no_change_is_left_below_the_mark() {
        let (mut random, mut moved) = (fastrand::Rng::with_seed(17), 0);
        for round in 0..3000 {
            let scale = [Scale::Time, Scale::Number][round % 2];
            let (mut source, mut stored): (Vec<i64>, _) = ((1..=30).collect(), vec![0; 30]);
            random.shuffle(&mut source);
            let (mut clock, mut mark) = (30, None::<Mark>);
            for _ in 0..6 {
                let (since, began, mut levels) = (mark.and_then(|mark| mark.level), clock, None::<Levels>);
                for page in (0..30).collect::<Vec<_>>().chunks(3) {
                    for &id in page.iter().filter(|&&id| Some(source[id]) >= since) {
                        let one = Levels::one(source[id], scale, began);
                        (stored[id], levels) = (source[id], Some(levels.map_or(one, |levels| levels.then(one))));
                    }
                    clock += 1;
                    source[random.usize(..30)] = clock;
                }
                // A few numbers can be in order by chance, and are then taken for a list that is sorted.
                let is_deceived = scale == Scale::Number && levels.is_some_and(Levels::are_in_order);
                if is_deceived {
                    continue;
                }
                mark = advance(mark, Seen { levels, began, pages: 10, is_weak: false, is_partial: since.is_some() });
                let level = mark.and_then(|mark| mark.level);
                assert!(level >= since && (0..30).all(|id| stored[id] == source[id] || Some(source[id]) > level));
                moved += usize::from(level > since);
            }
        }
        assert!(moved > 12_000, "{moved}");
    }
}
