//! `/metrics`, `/healthz` and `/readyz`. Anyone may ask, so no answer names an address or a server.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::{StatusStore, liveness, metrics};

/// Together, these bound what idle or endless requests can take from the daemon.
const CONNECTIONS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_REQUEST: usize = 16 << 10;

const TEXT: &str = "text/plain; charset=utf-8";
const EXPOSITION: &str = "text/plain; version=0.0.4; charset=utf-8";
const OK: &str = "200 OK";
const UNAVAILABLE: &str = "503 Service Unavailable";

pub(super) async fn serve(
    address: Option<SocketAddr>,
    store: &StatusStore,
    listening: &dyn Fn(),
) -> Result<Infallible> {
    let Some(address) = address else {
        listening();
        return std::future::pending().await;
    };
    let advice = || format!("cannot listen on {address}; free it, or change metrics_listen");
    let listener = TcpListener::bind(address).await.with_context(advice)?;
    listening();
    let mut exchanges = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if exchanges.len() < CONNECTIONS => match accepted {
                Ok((stream, _)) => exchanges.push(timeout(PATIENCE, exchange(stream, store))),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => return Err(error).with_context(advice),
            },
            Some(_) = exchanges.next() => {}
        }
    }
}

async fn exchange(mut stream: TcpStream, store: &StatusStore) -> io::Result<()> {
    let request = read_request(&mut stream).await?;
    let (status, kind, body) = match request.as_ref().map(|(method, path)| (method.as_str(), path.as_str())) {
        Some(("GET" | "HEAD", path)) => answer(path, store).await,
        Some(_) => ("405 Method Not Allowed", TEXT, "use GET\n".to_owned()),
        None => ("400 Bad Request", TEXT, "this is plain HTTP/1\n".to_owned()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
         Connection: close\r\n\r\n",
        body.len()
    );
    let body = if request.is_some_and(|(method, _)| method == "HEAD") { "" } else { &body };
    stream.write_all((head + body).as_bytes()).await
}

/// The method and the path. `None` if it is malformed or too long.
pub(super) async fn read_request(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<Option<(String, String)>> {
    let mut bytes = Vec::with_capacity(1024);
    while bytes.len() < LONGEST_REQUEST && stream.read_buf(&mut bytes).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => {
                let path = request.path.and_then(|target| target.split('?').next());
                return Ok(request.method.map(str::to_owned).zip(path.map(str::to_owned)));
            }
            Err(_) => break,
        }
    }
    Ok(None)
}

async fn answer(path: &str, store: &StatusStore) -> (&'static str, &'static str, String) {
    match path {
        "/metrics" => (OK, EXPOSITION, metrics::render(&store.status())),
        "/healthz" => match liveness::stuck(store).await {
            None => (OK, TEXT, "ok\n".to_owned()),
            Some(what) => (UNAVAILABLE, TEXT, format!("{what} is stuck\n")),
        },
        "/readyz" => {
            let kinds: BTreeSet<_> = store.status().problems.iter().map(|problem| problem.kind).collect();
            let lines: String = kinds.iter().flat_map(|kind| [kind.summary(), "\n"]).collect();
            if lines.is_empty() { (OK, TEXT, "ok\n".to_owned()) } else { (UNAVAILABLE, TEXT, lines) }
        }
        _ => ("404 Not Found", TEXT, "there are /metrics, /healthz and /readyz\n".to_owned()),
    }
}
