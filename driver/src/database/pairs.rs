//! The two connections of a run, kept for the next.

use std::cell::RefCell;

use config::Config;

use super::Database;

pub struct Pair {
    /// Holds the run's locks and writes its pages.
    pub main: Database,
    /// Stays free for probes and request slots while a page is written.
    pub side: Database,
}

#[derive(Default)]
pub struct Pairs {
    idle: RefCell<Vec<Pair>>,
}

impl Pairs {
    pub async fn take(&self, config: &Config) -> anyhow::Result<Pair> {
        let is_open = |pair: &Pair| pair.main.is_open() && pair.side.is_open();
        if let Some(pair) = std::iter::from_fn(|| self.idle.borrow_mut().pop()).find(is_open) {
            return Ok(pair);
        }
        let (main, side) = Database::connect_pair(config).await?;
        Ok(Pair { main, side })
    }

    pub fn put_back(&self, pair: Pair) {
        self.idle.borrow_mut().push(pair);
    }

    pub fn close_idle(&self) {
        self.idle.take();
    }
}
