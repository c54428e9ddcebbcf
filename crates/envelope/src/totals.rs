//! Which of a source's totals count.

/// The total of a page with `count` records, if it can be that of the list. `before` is `None` for the first page, and
/// otherwise the records of the earlier ones. `counts_another_thing` lasts for the reading.
pub fn believed(total: Option<u64>, count: u64, before: Option<u64>, counts_another_thing: &mut bool) -> Option<u64> {
    // Such as the pages.
    *counts_another_thing |= before.is_none() && total.is_some_and(|total| (1..count).contains(&total));
    // Beside records, or after them, a total of 0 only means that nothing was counted.
    total.filter(|&total| !*counts_another_thing && (total > 0 || count + before.unwrap_or(0) == 0))
}
