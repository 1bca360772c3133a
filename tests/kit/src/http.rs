//! A small HTTP server: one request per connection, on a loopback port of its own.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: Vec<(String, String)>,
    /// The value of the `X-Auth-Token` header.
    pub token: String,
    pub body: Value,
}

#[derive(Clone, Default)]
pub struct Reply {
    /// With 0, the connection closes without a reply.
    pub status: u16,
    pub headers: String,
    pub body: String,
    pub length: Length,
    pub delay: Duration,
}

/// How a reply's `Content-Length` relates to its body.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Length {
    #[default]
    True,
    /// The connection closes half way through the body.
    Cut,
    /// The header claims this many bytes, whatever the body has.
    Claimed(usize),
    /// There is no such header, and blanks follow the body until the client hangs up.
    Endless,
}

impl Reply {
    pub fn new(status: u16, body: impl ToString) -> Self {
        Self { status, body: body.to_string(), ..Self::default() }
    }
}

impl Request {
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// Answers requests until the test program ends, and returns the server's address.
pub fn serve(answer: impl Fn(Request) -> Reply + Send + Sync + 'static) -> SocketAddr {
    serve_through(|stream| stream, answer)
}

/// Serves as [`serve`] does, through a layer such as TLS that `wrap` puts around each connection.
pub fn serve_through<S: Read + Write + Send + 'static>(
    wrap: impl Fn(TcpStream) -> S + Send + 'static,
    answer: impl Fn(Request) -> Reply + Send + Sync + 'static,
) -> SocketAddr {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten().map(wrap) {
            let answer = answer.clone();
            std::thread::spawn(move || exchange(stream, &*answer));
        }
    });
    address
}

fn exchange(mut stream: impl Read + Write, answer: &dyn Fn(Request) -> Reply) -> io::Result<()> {
    let mut reader = BufReader::new(&mut stream);
    let head = (&mut reader).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let mut body = vec![0; header("content-length: ").parse().unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let [method, target, _] = Vec::from_iter(head.iter().take(1).flat_map(|line| line.split(' ')))[..] else {
        return Ok(());
    };
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let Reply { status, headers, body, length, delay } = answer(Request {
        method: method.to_owned(),
        path: path.to_owned(),
        query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        token: header("x-auth-token: ").to_owned(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    });
    if status == 0 {
        return Ok(());
    }
    std::thread::sleep(delay);
    let sent = &body[..if length == Length::Cut { body.len() / 2 } else { body.len() }];
    let announced = match length {
        Length::True | Length::Cut => format!("content-length: {}\r\n", body.len()),
        Length::Claimed(bytes) => format!("content-length: {bytes}\r\n"),
        Length::Endless => String::new(),
    };
    write!(stream, "HTTP/1.1 {status} -\r\nconnection: close\r\n{announced}{headers}\r\n{sent}")?;
    if length == Length::Endless {
        loop {
            stream.write_all(&[b' '; 1 << 16])?;
        }
    }
    stream.flush()
}
