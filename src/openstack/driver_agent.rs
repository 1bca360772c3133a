//! The status socket of octavia-driver-agent: one length-prefixed JSON exchange per connection.

use std::cell::RefCell;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use reconcilers::lb::Status;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::error::brief;
use super::{Cause, Error, Result};

const LONGEST_REPLY: u64 = 1 << 20;

pub struct DriverAgent {
    path: PathBuf,
    timeout: Duration,
    problem: RefCell<Option<Error>>,
}

impl DriverAgent {
    pub fn new(path: PathBuf, timeout: Duration) -> Self {
        Self { path, timeout, problem: RefCell::new(None) }
    }

    /// Why the latest report failed.
    pub fn problem(&self) -> Option<Error> {
        self.problem.borrow().clone()
    }

    /// Octavia applies the records one by one, so after an error any number of them may be in force.
    pub async fn report(&self, statuses: &[&Status]) -> Result<()> {
        // The agent spins for ever on half a frame, so the exchange goes on even if the caller gives up.
        let exchange = tokio::spawn(exchange(self.path.clone(), frame(statuses), self.timeout));
        let outcome = match exchange.await {
            Ok(Ok(reply)) if reply["status_code"] == 200 => Ok(()),
            Ok(Ok(reply)) => Err(Cause::Unusable(format!("refused: {}", brief(&reply.to_string())))),
            Ok(Err(cause)) => Err(cause),
            Err(_) => Err(Cause::Unanswered),
        };
        let outcome =
            outcome.map_err(|cause| cause.at(format_args!("the status socket {}", self.path.display())));
        self.problem.replace(outcome.clone().err());
        outcome
    }
}

fn frame(statuses: &[&Status]) -> Vec<u8> {
    let mut message = Map::new();
    for status in statuses {
        let mut record = json!({"id": status.id});
        if let Some(provisioning) = status.provisioning {
            record["provisioning_status"] = json!(provisioning);
        }
        if let Some(operating) = status.operating {
            record["operating_status"] = json!(operating);
        }
        if let Value::Array(records) = message.entry(format!("{}s", status.of)).or_insert(json!([])) {
            records.push(record);
        }
    }
    let body = Value::Object(message).to_string();
    format!("{}\n{body}", body.len()).into_bytes()
}

async fn exchange(path: PathBuf, frame: Vec<u8>, timeout: Duration) -> Result<Value, Cause> {
    let advice = "check that octavia-driver-agent runs on this host, and that this user may use its socket";
    let mut stream =
        UnixStream::connect(path).await.map_err(|error| Cause::Unusable(format!("{error}; {advice}")))?;
    let talk = async {
        stream.write_all(&frame).await?;
        let (mut reply, mut header) = (BufReader::new(stream.take(LONGEST_REPLY)), String::new());
        reply.read_line(&mut header).await?;
        let length = header.trim().parse().map_err(|_| io::Error::other("closed without a proper reply"))?;
        let mut body = Vec::new();
        reply.take(length).read_to_end(&mut body).await?;
        io::Result::Ok(serde_json::from_slice(&body)?)
    };
    tokio::time::timeout(timeout, talk).await.map_err(|_| Cause::Unanswered)?.map_err(Cause::malformed)
}
