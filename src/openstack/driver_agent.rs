//! The status socket of octavia-driver-agent: one length-prefixed JSON exchange per connection.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use reconcilers::openstack::StatusUpdate;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::Instant;
use uuid::Uuid;

use super::error::brief;
use super::{Cause, Error, Result};

const MAX_REPLY_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct DriverAgent {
    path: PathBuf,
    timeout: Duration,
    problem: RefCell<Option<Error>>,
    unreachable_since: Cell<Option<Instant>>,
    /// The time until which an unanswered report may still be applied, by load balancer.
    unanswered: RefCell<BTreeMap<Uuid, Instant>>,
}

impl DriverAgent {
    pub fn new(path: PathBuf, timeout: Duration) -> Self {
        Self { path, timeout, ..Self::default() }
    }

    /// Returns why the latest report failed.
    pub fn problem(&self) -> Option<String> {
        self.problem.borrow().as_ref().map(Error::to_string)
    }

    /// Returns whether no connection has succeeded for as long as a report may take.
    pub(crate) fn has_been_unreachable(&self) -> bool {
        self.unreachable_since.get().is_some_and(|since| since.elapsed() >= self.timeout)
    }

    /// Waits until no unanswered report can still be applied. A late one could unlock the request that follows.
    pub(crate) async fn await_unanswered(&self, balancer: Uuid) {
        let until = self.unanswered.borrow().get(&balancer).copied();
        if let Some(until) = until {
            tokio::time::sleep_until(until).await;
            self.unanswered.borrow_mut().remove(&balancer);
        }
    }

    /// Sends one report. Octavia applies its records one by one, so after an error any of them may be in force.
    pub async fn report(&self, balancer: Uuid, statuses: &[&StatusUpdate]) -> Result<()> {
        self.unanswered.borrow_mut().insert(balancer, Instant::now() + 2 * self.timeout);
        // The agent spins for ever on half a frame, so the exchange goes on even if the caller gives up.
        let exchange = tokio::spawn(exchange(self.path.clone(), frame(statuses), self.timeout));
        let outcome = exchange.await.unwrap_or(Err(Cause::Unanswered));
        let is_unreachable = matches!(outcome, Err(Cause::Unusable(_)));
        let since = self.unreachable_since.get().unwrap_or_else(Instant::now);
        self.unreachable_since.set(is_unreachable.then_some(since));
        let outcome = outcome.and_then(|reply| match reply["status_code"].as_i64() {
            Some(200) => Ok(()),
            _ => Err(Cause::Unusable(format!("refused: {}", brief(&reply.to_string())))),
        });
        if outcome != Err(Cause::Unanswered) {
            self.unanswered.borrow_mut().remove(&balancer);
        }
        let outcome =
            outcome.map_err(|cause| cause.at(format_args!("the status socket {}", self.path.display())));
        self.problem.replace(outcome.clone().err());
        outcome
    }
}

fn frame(statuses: &[&StatusUpdate]) -> Vec<u8> {
    let mut message = BTreeMap::<_, Vec<_>>::new();
    for status in statuses {
        let mut record = json!({"id": status.id});
        if let Some(provisioning) = status.provisioning {
            record["provisioning_status"] = json!(provisioning);
        }
        if let Some(operating) = status.operating {
            record["operating_status"] = json!(operating);
        }
        message.entry(format!("{}s", status.of)).or_default().push(record);
    }
    let body = json!(message).to_string();
    format!("{}\n{body}", body.len()).into_bytes()
}

async fn exchange(path: PathBuf, frame: Vec<u8>, timeout: Duration) -> Result<Value, Cause> {
    let advice = "check that octavia-driver-agent runs on this host, and that this user may use its socket";
    let mut stream =
        UnixStream::connect(path).await.map_err(|error| Cause::Unusable(format!("{error}; {advice}")))?;
    let talk = async {
        stream.write_all(&frame).await?;
        let (mut reply, mut header) = (BufReader::new(stream.take(MAX_REPLY_BYTES)), String::new());
        reply.read_line(&mut header).await?;
        let length = header.trim().parse().map_err(|_| io::Error::other("closed without a proper reply"))?;
        if length > MAX_REPLY_BYTES {
            let limit = MAX_REPLY_BYTES >> 20;
            return Err(io::Error::other(format!("the reply is over the limit of {limit} MiB")));
        }
        let mut body = Vec::new();
        reply.take(length).read_to_end(&mut body).await?;
        io::Result::Ok(serde_json::from_slice(&body)?)
    };
    tokio::time::timeout(timeout, talk).await.map_err(|_| Cause::Unanswered)?.map_err(Cause::malformed)
}
