//! A TCP relay to the database that can cut a connection just before or just after a commit.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    /// The server gets the next page, and the connection goes at once.
    WhileWriting,
    /// The server commits the next page, and its answer is lost.
    AfterCommit,
}

pub struct Wire {
    pub port: u16,
    planned: Arc<Mutex<Option<Cut>>>,
}

/// Copies until either side ends, or `passes` refuses a piece.
fn pump(mut from: TcpStream, mut to: TcpStream, mut passes: impl FnMut(&[u8], &mut TcpStream) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if !passes(&buffer[..length], &mut to) || to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}

fn holds(piece: &[u8], mark: &[u8]) -> bool {
    piece.windows(mark.len()).any(|window| window == mark)
}

impl Wire {
    /// `mark` is something that only a page holds.
    pub fn to(server_port: u16, mark: &'static [u8]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let wire = Self { port: listener.local_addr().unwrap().port(), planned: Arc::default() };
        let planned = wire.planned.clone();
        let join = move |client: TcpStream| -> io::Result<()> {
            let server = TcpStream::connect(("127.0.0.1", server_port))?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            let (to_client, from_server, upward, downward) =
                (client.try_clone()?, server.try_clone()?, planned.clone(), planned.clone());
            let take =
                |planned: &Mutex<Option<Cut>>, wanted| planned.lock().unwrap().take_if(|cut| *cut == wanted).is_some();
            std::thread::spawn(move || {
                pump(client, server, |piece, server| {
                    !(holds(piece, mark) && take(&upward, Cut::WhileWriting) && server.write_all(piece).is_ok())
                });
            });
            std::thread::spawn(move || {
                pump(from_server, to_client, |piece, _| {
                    !(holds(piece, b"\"applied\": true") && take(&downward, Cut::AfterCommit))
                })
            });
            Ok(())
        };
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(join(client))));
        wire
    }

    pub fn plan(&self, cut: Cut) {
        *self.planned.lock().unwrap() = Some(cut);
    }

    pub fn has_cut(&self) -> bool {
        self.planned.lock().unwrap().is_none()
    }
}
