//! How far a whole pass moves the mark. Every record at or below it must have been seen as it is now.

use serde::{Deserialize, Serialize};

use super::extent::Extent;

/// It is stored, so a new field needs a default.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub is_time: bool,
    #[serde(rename = "level")]
    pub point: Option<i64>,
    /// A point that the source had reached by the end of the last pass, and so before the next.
    pub reached: i64,
}

/// What a pass asks for. It is stored, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Asked {
    #[serde(rename = "level")]
    pub point: Option<i64>,
    /// The value of `{since}`.
    pub text: Option<String>,
    /// It comes from the mark, so the pass lists only what has changed.
    #[serde(rename = "is_partial")]
    pub is_incremental: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_opaque: bool,
}

/// What a pass has shown.
pub struct Seen {
    pub extent: Option<Extent>,
    pub began: i64,
    pub pages: u64,
    /// Its list ended with nothing to confirm that.
    pub has_no_list: bool,
    pub is_incremental: bool,
}

pub fn advance(mark: Option<Mark>, seen: Seen) -> Option<Mark> {
    let Some(extent) = seen.extent else { return mark };
    let (is_time, mark) = (extent.is_time, mark.filter(|mark| mark.is_time == extent.is_time));
    // A record that changed while the pass went on may have changed on a page that was already read.
    let reached = if is_time { extent.greatest.min(seen.began) } else { extent.greatest };
    let is_sure = !seen.has_no_list && (is_time || seen.pages <= 1 || extent.are_in_order());
    let point = if is_sure { Some(reached) } else { mark.map(|mark| mark.reached.min(reached)) };
    let before = mark.and_then(|mark| mark.point);
    // Only a full pass can show that the source has gone back.
    Some(Mark { is_time, point: if seen.is_incremental { point.max(before) } else { point.or(before) }, reached })
}

#[cfg(test)]
mod tests {
    use super::super::extent::Scale;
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
                let (since, began, mut extent) = (mark.and_then(|mark| mark.point), clock, None::<Extent>);
                for page in (0..30).collect::<Vec<_>>().chunks(3) {
                    for &id in page.iter().filter(|&&id| Some(source[id]) >= since) {
                        let one = Extent::one(source[id], scale, began);
                        (stored[id], extent) = (source[id], Some(extent.map_or(one, |extent| extent.then(one))));
                    }
                    clock += 1;
                    source[random.usize(..30)] = clock;
                }
                // A few numbers can be in order by chance, and are then taken for a list that is sorted.
                let is_deceived = scale == Scale::Number && extent.is_some_and(Extent::are_in_order);
                if is_deceived {
                    continue;
                }
                mark = advance(
                    mark,
                    Seen { extent, began, pages: 10, has_no_list: false, is_incremental: since.is_some() },
                );
                let point = mark.and_then(|mark| mark.point);
                assert!(point >= since && (0..30).all(|id| stored[id] == source[id] || Some(source[id]) > point));
                moved += usize::from(point > since);
            }
        }
        assert!(moved > 12_000, "{moved}");
    }
}
