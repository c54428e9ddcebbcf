//! When the database last told the loop what is due.

use std::time::{Duration, Instant};

use tokio::sync::watch::Sender;

const STALLED_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Starting,
    Beating(Instant),
    Disconnected,
}

#[derive(Clone, Default)]
pub struct Pulse(Sender<State>);

impl Pulse {
    pub fn beat(&self) {
        self.0.send_replace(State::Beating(Instant::now()));
    }

    /// Says whether it was connected.
    pub fn disconnect(&self) -> bool {
        self.is_connected() && self.0.send_replace(State::Disconnected) != State::Disconnected
    }

    pub fn is_connected(&self) -> bool {
        matches!(*self.0.borrow(), State::Beating(_))
    }

    pub async fn connected(&self) {
        let _ = self.0.subscribe().wait_for(|state| matches!(state, State::Beating(_))).await;
    }

    pub fn has_ever_beaten(&self) -> bool {
        *self.0.borrow() != State::Starting
    }

    pub fn trouble(&self) -> Option<&'static str> {
        match *self.0.borrow() {
            State::Beating(last) => (last.elapsed() > STALLED_AFTER).then_some("the loop or the database has stalled"),
            State::Starting | State::Disconnected => Some("there is no connection to the database"),
        }
    }
}
