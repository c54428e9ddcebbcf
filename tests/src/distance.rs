//! A TCP relay that makes a database seem far away, and counts the round trips to it.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

pub struct Distance {
    pub port: u16,
    /// For each connection, how often the client has spoken after hearing from the server.
    round_trips: Arc<Mutex<Vec<Arc<AtomicUsize>>>>,
}

/// Passes each piece on `delay` after it came, so that pieces which follow each other are under way together.
fn pump(
    mut from: TcpStream,
    mut to: TcpStream,
    delay: Duration,
    on_arrival: impl Fn() + Send + 'static,
    on_delivery: impl Fn() + Send + 'static,
) {
    let (send, under_way) = mpsc::channel();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 18];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            on_arrival();
            let _ = send.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    std::thread::spawn(move || {
        let _ = under_way.into_iter().try_for_each(|(due, piece): (Instant, Vec<u8>)| {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            on_delivery();
            to.write_all(&piece)
        });
        let _ = to.shutdown(Shutdown::Both);
    });
}

impl Distance {
    pub fn to(server_port: u16, round_trip: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let distance = Self { port: listener.local_addr().unwrap().port(), round_trips: Arc::default() };
        let all = distance.round_trips.clone();
        let join = move |client: TcpStream| -> io::Result<()> {
            let server = TcpStream::connect(("127.0.0.1", server_port))?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            let (count, has_heard) = (Arc::<AtomicUsize>::default(), Arc::new(AtomicBool::new(true)));
            all.lock().unwrap().push(count.clone());
            let hears = has_heard.clone();
            pump(server.try_clone()?, client.try_clone()?, round_trip / 2, || {}, move || hears.store(true, SeqCst));
            let speaks = move || _ = count.fetch_add(has_heard.swap(false, SeqCst).into(), SeqCst);
            pump(client, server, round_trip / 2, speaks, || {});
            Ok(())
        };
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(join(client))));
        distance
    }

    /// Those of the busiest connection since this was last asked.
    pub fn take_round_trips(&self) -> usize {
        self.round_trips.lock().unwrap().drain(..).map(|count| count.load(SeqCst)).max().unwrap_or(0)
    }
}
