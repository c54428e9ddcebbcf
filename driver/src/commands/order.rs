//! Which jobs wait for which: for those that fill their partitions, parents or cases, and those that they follow.

use std::collections::HashMap;

use config::job::Job;
use futures_util::future::join_all;

use crate::database::Database;

/// For each job, the places of those that it waits for.
pub async fn awaited(jobs: &[&Job], database: &Database) -> Vec<Vec<usize>> {
    let tables = match if jobs.len() > 1 { database.tables(jobs).await } else { Ok(Vec::new()) } {
        Ok(tables) => tables,
        // One name that cannot be a table's must not cost the others their order. Defining its job will report it.
        Err(_) => {
            let of_one = async |job: &&Job| database.tables(&[job]).await.ok().and_then(|mut one| one.pop());
            join_all(jobs.iter().map(of_one)).await.into_iter().map(Option::unwrap_or_default).collect()
        }
    };
    let mut fillers = HashMap::<&String, Vec<usize>>::new();
    for (place, tables) in tables.iter().enumerate() {
        tables.own.iter().for_each(|table| fillers.entry(table).or_default().push(place));
    }
    let mut awaited =
        Vec::from_iter(jobs.iter().map(|job| {
            Vec::from_iter(job.awaits().filter_map(|name| jobs.iter().position(|other| other.name == *name)))
        }));
    for (awaited, tables) in awaited.iter_mut().zip(&tables) {
        awaited.extend(tables.before.iter().filter_map(|table| fillers.get(table)).flatten());
    }
    without_circles(awaited)
}

/// In a circle, the job that comes first waits for none that come after it.
fn without_circles(wanted: Vec<Vec<usize>>) -> Vec<Vec<usize>> {
    let mut kept = vec![Vec::new(); wanted.len()];
    let waits = wanted.iter().enumerate().flat_map(|(job, others)| others.iter().map(move |&other| (job, other)));
    let (backward, forward): (Vec<_>, Vec<_>) = waits.partition(|(job, other)| other < job);
    backward.into_iter().for_each(|(job, other)| kept[job].push(other));
    for (job, other) in forward {
        let (mut seen, mut next) = (vec![false; kept.len()], vec![other]);
        while let Some(found) = next.pop() {
            if !std::mem::replace(&mut seen[found], true) {
                next.extend(&kept[found]);
            }
        }
        if !seen[job] {
            kept[job].push(other);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_job_gets_its_turn_and_only_a_circle_loses_a_wait() {
        let mut random = fastrand::Rng::with_seed(34);
        for _ in 0..500 {
            let count = random.usize(1..9);
            let wanted = Vec::from_iter((0..count).map(|_| Vec::from_iter((0..2).map(|_| random.usize(..count)))));
            let (kept, mut done) = (without_circles(wanted), Vec::new());
            for _ in 0..count {
                let is_ready = |job: &usize| !done.contains(job) && kept[*job].iter().all(|it| done.contains(it));
                done.push((0..count).find(is_ready).expect("no circle is left"));
            }
        }
        let chain = vec![vec![2], vec![0], vec![]];
        assert_eq!(without_circles(chain.clone()), chain);
        assert_eq!(without_circles(vec![vec![1], vec![0, 1]]), [vec![], vec![0]]);
    }
}
