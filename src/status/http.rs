//! Serves `/metrics`, `/healthz` and `/readyz`. Anyone may ask, so no answer names an address or a server.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::{StatusStore, liveness, metrics};

// Together, these bound what idle or endless requests can take from the daemon.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 << 10;

const TEXT: &str = "text/plain; charset=utf-8";

/// Answers one request on each connection, until the listener fails. It calls `listening` once it is bound.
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
    let mut server = http1::Builder::new();
    server.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_BYTES);
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    let service = service_fn(|request| answer(request, store));
                    connections.push(timeout(CONNECTION_TIMEOUT, server.serve_connection(TokioIo::new(stream), service)));
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => return Err(error).with_context(advice),
            },
            Some(_) = connections.next() => {}
        }
    }
}

pub(crate) async fn answer<B>(request: Request<B>, store: &StatusStore) -> Result<Response<String>> {
    let health = |fault: Option<String>| match fault {
        None => (StatusCode::OK, TEXT, "ok\n".to_owned()),
        Some(text) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, text + "\n"),
    };
    let (status, content_type, body) = match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n".to_owned())
        }
        "/metrics" => (
            StatusCode::OK,
            prometheus_text::CONTENT_TYPE,
            metrics::render(&store.status(), store.pass_times.clone())?,
        ),
        "/healthz" => health(liveness::stuck(store).await.map(|what| format!("{what} is stuck"))),
        "/readyz" => health(store.status().why_not_ready("\n")),
        _ => (StatusCode::NOT_FOUND, TEXT, "there are /metrics, /healthz and /readyz\n".to_owned()),
    };
    let response = Response::builder().status(status).header(CONTENT_TYPE, content_type);
    Ok(response.header(ALLOW, "GET, HEAD").body(body)?)
}
