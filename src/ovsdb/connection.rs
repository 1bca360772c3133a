//! A JSON-RPC connection to one server, which answers echoes and notices silence.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustls::pki_types::ServerName;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{Instant, timeout};

use super::frame::{Framer, MAX_MESSAGE_BYTES, Message};
use super::{Cause, Member, Options, run_dir};

/// A host's kernel accepts connections even while its server is busy, so a dead host need not get
/// the whole timeout.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server has one echo under way, of some 40 bytes.
const MAX_ECHO_BYTES: usize = 1 << 20;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    framer: Framer,
    outgoing: Vec<u8>,
    written: usize,
    /// This counts the bytes of the echoes whose answers are still in `outgoing`.
    echoed: usize,
    last_id: u64,
    /// This counts the requests that await their reply.
    owed: usize,
    /// The server last sent something, or began to owe a reply, at this time.
    quiet_since: Instant,
    probed: bool,
    timeout: Duration,
    probe: Option<Duration>,
}

impl Connection {
    pub async fn open(member: &Member, options: &Options) -> Result<Self, Cause> {
        let limit = options.timeout.min(CONNECT_TIMEOUT);
        let tcp = async |host: &str, port: u16| {
            let stream = within(limit, TcpStream::connect((host, port))).await?;
            stream.set_nodelay(true).map_err(|error| Cause::from_io(&error, Cause::Unreachable))?;
            Ok::<_, Cause>(stream)
        };
        let stream: Box<dyn Stream> = match member {
            Member::Unix(path) => {
                let socket = run_dir::locate(path, options.run_dir.as_deref());
                let stream = within(limit, UnixStream::connect(&socket)).await;
                Box::new(stream.map_err(|cause| match cause {
                    Cause::Unreachable(why) => {
                        let place = (socket != *path).then(|| format!("{}: ", socket.display()));
                        let advice = crate::missing_mount::advice(&socket);
                        Cause::Unreachable(format!("{}{why}{advice}", place.unwrap_or_default()))
                    }
                    cause => cause,
                })?)
            }
            Member::Tcp { host, port } => Box::new(tcp(host, *port).await?),
            Member::Ssl { host, port } => {
                let connector = options.connector()?;
                let stream = tcp(host, *port).await?;
                // The name is not verified, but a proxy may route by it.
                let unnamed = ServerName::from(std::net::Ipv4Addr::UNSPECIFIED);
                let name = ServerName::try_from(host.clone()).unwrap_or(unnamed);
                let handshake = async {
                    connector.connect(name, stream).await.map_err(|error| match error.kind() {
                        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
                            io::Error::other("closed during the TLS handshake (is this a tcp: port?)")
                        }
                        _ => error,
                    })
                };
                Box::new(within(options.timeout, handshake).await?)
            }
        };
        Ok(Self {
            stream,
            framer: Framer::default(),
            outgoing: Vec::new(),
            written: 0,
            echoed: 0,
            last_id: 0,
            owed: 0,
            quiet_since: Instant::now(),
            probed: false,
            timeout: options.timeout,
            probe: None,
        })
    }

    /// Starts to send echoes after each `interval` of silence. A new connection sends none, because a server is
    /// silent while it prepares a large first reply.
    pub fn start_probing(&mut self, interval: Option<Duration>) {
        self.probe = interval.filter(|interval| !interval.is_zero());
        self.quiet_since = Instant::now();
    }

    /// Queues a request, which [`Connection::receive`] sends, and returns its id.
    pub fn request(&mut self, method: &str, params: Value) -> u64 {
        if self.owed == 0 && !self.probed {
            self.quiet_since = Instant::now();
        }
        self.owed += 1;
        self.last_id += 1;
        let id = self.last_id;
        self.queue(format_args!(r#"{{"id":{id},"method":"{method}","params":{params}}}"#));
        id
    }

    fn queue(&mut self, message: impl ToString) {
        self.outgoing.extend(message.to_string().into_bytes());
    }

    /// Waits for the next message. An echo is answered, and then returned like any other. This is safe to cancel.
    pub async fn receive(&mut self) -> Result<Message, Cause> {
        loop {
            let Some(message) = self.framer.next(MAX_MESSAGE_BYTES)? else {
                self.read().await?;
                continue;
            };
            match message.method() {
                "echo" => {
                    self.echoed += message.size();
                    if self.echoed > MAX_ECHO_BYTES {
                        let limit = MAX_ECHO_BYTES >> 20;
                        return Err(Cause::protocol(format_args!(
                            "more than {limit} MiB of echoes await an answer"
                        )));
                    }
                    let (id, params): (Value, Value) = (message.get("id")?, message.get("params")?);
                    self.queue(json!({ "id": id, "result": params, "error": null }));
                }
                "" if message.get::<u64>("id").is_ok() => self.owed = self.owed.saturating_sub(1),
                // It may have been an update, and nothing would ever make up for it.
                "" if message.raw("id") != br#""probe""# => {
                    return Err(Cause::protocol("a message is neither a reply nor a notification"));
                }
                _ => {}
            }
            return Ok(message);
        }
    }

    async fn read(&mut self) -> Result<(), Cause> {
        let probe = self.probe.unwrap_or(Duration::MAX);
        let answer_timeout = if self.owed > 0 { self.timeout } else { Duration::MAX };
        let left = probe.min(answer_timeout).saturating_sub(self.quiet_since.elapsed());
        match timeout(left, poll_fn(|context| self.poll_exchange(context))).await {
            Ok(Ok(1..)) => self.probed = false,
            Ok(Err(error)) if error.kind() != io::ErrorKind::UnexpectedEof => {
                return Err(Cause::from_io(&error, Cause::Lost));
            }
            Ok(_) => return Err(Cause::Lost("the server closed it".into())),
            Err(_) if answer_timeout <= probe => {
                return Err(Cause::Lost(format!("no answer within {answer_timeout:?}")));
            }
            Err(_) if self.probed => {
                return Err(Cause::Lost(format!("no answer to a probe within {probe:?}")));
            }
            Err(_) => {
                self.probed = true;
                self.queue(r#"{"id":"probe","method":"echo","params":[]}"#);
            }
        }
        self.quiet_since = Instant::now();
        Ok(())
    }

    /// Writes and reads at once, because a server does not read while its own output is stuck.
    fn poll_exchange(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let sent = self.poll_send(context);
        // What a server said before it closed tells more than a failed write.
        match (pin!(self.stream.read_buf(self.framer.space())).poll(context), sent) {
            (Poll::Pending, Poll::Ready(Err(error))) => Poll::Ready(Err(error)),
            (read, _) => read,
        }
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(rest @ [_, ..]) = self.outgoing.get(self.written..) {
            match ready!(Pin::new(&mut self.stream).poll_write(context, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        (self.outgoing, self.written, self.echoed) = (Vec::new(), 0, 0);
        Pin::new(&mut self.stream).poll_flush(context)
    }
}

async fn within<T>(limit: Duration, step: impl Future<Output = io::Result<T>>) -> Result<T, Cause> {
    match timeout(limit, step).await {
        Ok(result) => result.map_err(|error| Cause::from_io(&error, Cause::Unreachable)),
        Err(_) => Err(Cause::Unreachable(format!("no answer within {limit:?}"))),
    }
}
