//! A loopback proxy that adds latency and leaves the bandwidth alone.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Part of a request, which is held until it is due at the server.
struct Held {
    due: Instant,
    bytes: Vec<u8>,
}

/// Prints the proxy's port, then passes each connection on to the server at `address`.
pub fn serve(address: &str, round_trip: Duration) -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?.port());
    for client in listener.incoming() {
        connect(client?, TcpStream::connect(address)?, round_trip)?;
    }
    Ok(())
}

/// Starts the threads of one connection.
///
/// The whole round trip is charged to the requests, which are small, so replies need not be held.
fn connect(client: TcpStream, server: TcpStream, round_trip: Duration) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let from_client = client.try_clone()?;
    let mut to_server = server.try_clone()?;
    let (sender, requests) = mpsc::channel();

    thread::spawn(move || {
        relay(&from_client, |bytes| {
            let held = Held {
                due: Instant::now() + round_trip,
                bytes: bytes.to_vec(),
            };
            sender.send(held).is_ok()
        });
    });
    thread::spawn(move || relay(&server, |bytes| (&client).write_all(bytes).is_ok()));
    thread::spawn(move || {
        for held in requests {
            thread::sleep(held.due.saturating_duration_since(Instant::now()));
            to_server.write_all(&held.bytes).ok();
        }
        to_server.shutdown(Shutdown::Both).ok();
    });
    Ok(())
}

/// Gives what arrives to `send`, until the connection ends or `send` returns false.
fn relay(mut from: &TcpStream, mut send: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 256 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if !send(&buffer[..length]) {
            break;
        }
    }
}
