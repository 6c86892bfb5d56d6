//! Ctrl-C and SIGTERM.

use super::runner::Stop;

pub const SIGINT: u8 = 2;

/// Listens from the start, so that a signal between two statements is not lost.
pub struct Signals {
    #[cfg(unix)]
    streams: [tokio::signal::unix::Signal; 2],
}

impl Signals {
    #[cfg(unix)]
    pub fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self {
            streams: [
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
            ],
        })
    }

    #[cfg(unix)]
    pub async fn next(&mut self) -> Stop {
        let [interrupt, terminate] = &mut self.streams;
        Stop::Signal(tokio::select! { _ = interrupt.recv() => SIGINT, _ = terminate.recv() => 15 })
    }

    #[cfg(not(unix))]
    pub fn new() -> std::io::Result<Self> {
        Ok(Self {})
    }

    #[cfg(not(unix))]
    pub async fn next(&mut self) -> Stop {
        tokio::signal::ctrl_c()
            .await
            .map_or_else(Stop::from, |()| Stop::Signal(SIGINT))
    }
}
