//! A relay between a client and a server, which records the traffic and breaks it on demand.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::task::JoinHandle;

use crate::ovsdb::{Server, free_address};

/// What has passed through a relay, and the faults that are still to come.
#[derive(Default)]
pub struct Traffic {
    pub to_server: String,
    pub to_client: String,
    /// While this is set, new connections are closed at once.
    pub refuse: bool,
    /// Connections up to this number stay open, and pass nothing.
    pub silent: usize,
    /// The connection is closed once, just before the server would send this text.
    pub cut_at: Option<&'static str>,
    /// The connection is closed once, after this many more bytes from the server.
    pub cut_after: Option<usize>,
    /// The first text is replaced once by the second, in what the server sends.
    pub garble: Option<(&'static str, &'static str)>,
    pub connections: Vec<JoinHandle<()>>,
}

/// A relay runs on the tokio runtime in which it was made, until that runtime ends.
#[derive(Clone)]
pub struct Relay {
    /// The client connects here, in place of the server's own remote.
    pub remote: String,
    server: PathBuf,
    traffic: Arc<Mutex<Traffic>>,
}

impl Relay {
    /// Starts a relay that listens on a loopback TCP port.
    pub async fn tcp(server: &Server) -> Self {
        let address = free_address();
        let listener = TcpListener::bind(address).await.unwrap();
        let relay = Self::new(format!("tcp:{address}"), server);
        let task = relay.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                // A client that has already left makes this fail, and is noticed at the first read.
                let _ = client.set_nodelay(true);
                task.admit(client);
            }
        });
        relay
    }

    /// Starts a relay that listens on a unix socket.
    pub fn unix(socket: &Path, server: &Server) -> Self {
        let listener = UnixListener::bind(socket).unwrap();
        let relay = Self::new(format!("unix:{}", socket.display()), server);
        let task = relay.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                task.admit(client);
            }
        });
        relay
    }

    fn new(remote: String, server: &Server) -> Self {
        Self { remote, server: server.socket(), traffic: Arc::default() }
    }

    fn admit(&self, client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let mut traffic = self.traffic();
        if !traffic.refuse {
            let number = traffic.connections.len() + 1;
            let connection = forward(client, self.server.clone(), self.traffic.clone(), number);
            traffic.connections.push(tokio::spawn(async { drop(connection.await) }));
        }
    }

    pub fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap()
    }

    /// Closes the open connections.
    pub fn cut(&self) {
        self.traffic().connections.iter().for_each(JoinHandle::abort);
    }

    /// Cuts the connections and refuses others, until [`Relay::up`].
    pub fn down(&self) {
        self.traffic().refuse = true;
        self.cut();
    }

    /// Accepts connections again, with an empty record.
    pub fn up(&self) {
        let mut traffic = self.traffic();
        (traffic.refuse, traffic.to_client, traffic.to_server) = Default::default();
    }

    /// Lets the open connections stay open and pass nothing.
    pub fn silence(&self) {
        let mut traffic = self.traffic();
        traffic.silent = traffic.connections.len();
    }
}

/// Copies both ways until either side closes, or a fault cuts the connection.
async fn forward(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    socket: PathBuf,
    traffic: Arc<Mutex<Traffic>>,
    number: usize,
) -> io::Result<()> {
    let mut server = UnixStream::connect(socket).await?;
    loop {
        let (mut up, mut down) = (Vec::with_capacity(1 << 16), Vec::with_capacity(1 << 16));
        let count = tokio::select! {
            count = client.read_buf(&mut up) => count?,
            count = server.read_buf(&mut down) => count?,
        };
        if number <= traffic.lock().unwrap().silent {
            return std::future::pending().await;
        }
        let cut = traffic.lock().unwrap().pass(&up, &mut down);
        server.write_all(&up).await?;
        client.write_all(&down).await?;
        if cut || count == 0 {
            return Ok(());
        }
    }
}

impl Traffic {
    /// Records the bytes. If the connection is to be cut, it shortens `down` and returns true.
    fn pass(&mut self, up: &[u8], down: &mut Vec<u8>) -> bool {
        let text = String::from_utf8_lossy(down).into_owned();
        if let Some((old, new)) = self.garble.take_if(|(old, _)| text.contains(*old)) {
            *down = text.replacen(old, new, 1).into_bytes();
        }
        let found = |text: &str| down.windows(text.len()).position(|window| window == text.as_bytes());
        let cut = self.cut_at.and_then(found).or(self.cut_after.filter(|left| *left < down.len()));
        match cut {
            Some(at) => {
                down.truncate(at);
                (self.cut_at, self.cut_after) = (None, None);
            }
            None => self.cut_after = self.cut_after.map(|left| left - down.len()),
        }
        self.to_server += &String::from_utf8_lossy(up);
        self.to_client += &String::from_utf8_lossy(down);
        cut.is_some()
    }
}
