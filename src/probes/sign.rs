//! What one attempt to put a question to a daemon shows.

use std::io::{self, ErrorKind};

use reconcilers::state::Pulse;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sign<T> {
    Answer(T),
    Timeout,
    /// The socket is there, and nothing listens on it.
    Refused,
    /// There is no socket. The daemon may have removed it, or it may be in another container.
    Absent,
    /// This process may not use the socket, or does not understand what comes from it.
    Unclear,
}

impl<T> Sign<T> {
    /// Asks, and asks again if the connection breaks: a daemon that was just ending is then seen to have ended.
    pub async fn of(ask: impl AsyncFn() -> io::Result<T>) -> Self {
        use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        let outcome = match ask().await {
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) => {
                tokio::time::sleep(std::time::Duration::from_millis(200)).await;
                ask().await
            }
            outcome => outcome,
        };
        match outcome.map_err(|error| error.kind()) {
            Ok(answer) => Self::Answer(answer),
            // Connecting would block once the queue of a daemon that accepts nothing is full.
            Err(ErrorKind::TimedOut | ErrorKind::WouldBlock) => Self::Timeout,
            Err(ErrorKind::ConnectionRefused) => Self::Refused,
            Err(ErrorKind::NotFound) => Self::Absent,
            Err(_) => Self::Unclear,
        }
    }

    /// `is_in_sight` says that the socket would be seen if it were there.
    pub fn pulse(&self, is_in_sight: bool) -> Option<Pulse> {
        match self {
            Self::Answer(_) => Some(Pulse::Answers),
            Self::Timeout => Some(Pulse::Hung),
            Self::Refused => Some(Pulse::Stopped),
            Self::Absent => is_in_sight.then_some(Pulse::Stopped),
            Self::Unclear => None,
        }
    }
}
