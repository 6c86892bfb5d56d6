//! A loopback proxy that adds latency and leaves the bandwidth alone.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// The whole round trip is charged to the requests, which are small, so replies pass through without being held.
pub fn serve(uri: &str, round_trip: Duration) -> std::io::Result<()> {
    let (address, listener) = (
        uri.split('/').nth(2).unwrap_or_default(),
        TcpListener::bind("127.0.0.1:0")?,
    );
    println!("{}", listener.local_addr()?.port());
    for client in listener.incoming() {
        let (client, server) = (client?, TcpStream::connect(address)?);
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (from_client, mut to_server, (sender, held)) = (
            client.try_clone()?,
            server.try_clone()?,
            mpsc::channel::<(Instant, Vec<u8>)>(),
        );
        std::thread::spawn(move || {
            relay(&from_client, |bytes| {
                sender
                    .send((Instant::now() + round_trip, bytes.to_vec()))
                    .is_ok()
            })
        });
        std::thread::spawn(move || relay(&server, |bytes| (&client).write_all(bytes).is_ok()));
        std::thread::spawn(move || {
            for (due, bytes) in held {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                to_server.write_all(&bytes).ok();
            }
            to_server.shutdown(Shutdown::Both).ok();
        });
    }
    Ok(())
}

fn relay(mut from: &TcpStream, mut send: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 256 << 10];
    while from
        .read(&mut buffer)
        .is_ok_and(|length| length > 0 && send(&buffer[..length]))
    {}
}
