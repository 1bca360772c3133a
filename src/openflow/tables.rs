//! Asks a bridge how many flows each of its tables has. The switch keeps these counts, so the cost does not grow with
//! the flows.

use std::io;
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::message::{self, Frame, Incoming, VERSION};
use crate::backend_task::with_timeout;

/// OpenFlow 1.5, which an integration bridge must allow for ovn-controller. It counts flows as 1.3 does.
const OVN_VERSION: u8 = 6;
const REQUEST: u32 = 1;

/// Returns the tables that have a flow, or `None` if the switch answers but will not say.
pub async fn tables_in_use(socket: &Path) -> io::Result<Option<Vec<u8>>> {
    with_timeout(ask(socket)).await
}

async fn ask(socket: &Path) -> io::Result<Option<Vec<u8>>> {
    let (mut stream, mut inbox) = (UnixStream::connect(socket).await?, Vec::new());
    let hello = next_frame(&mut stream, &mut inbox).await?;
    let is_offered = |version: &u8| hello.offers(*version).unwrap_or(false);
    let Some(version) = [VERSION, OVN_VERSION].into_iter().find(is_offered) else { return Ok(None) };
    let requests = [
        message::hello_of(version).encode_as(version, 0),
        message::table_counts().encode_as(version, REQUEST),
    ];
    stream.write_all(&requests.concat()).await?;
    let mut tables = std::collections::BTreeSet::new();
    loop {
        let frame = next_frame(&mut stream, &mut inbox).await?;
        match frame.parse()? {
            Incoming::Part { more, body } if frame.xid == REQUEST => {
                tables.extend(message::decode_tables_in_use(body)?);
                if !more {
                    return Ok(Some(tables.into_iter().collect()));
                }
            }
            Incoming::Error(_) => return Ok(None),
            _ => {}
        }
    }
}

/// Takes the next message from `inbox`, which is filled from the stream. This is safe to cancel.
pub(super) async fn next_frame(stream: &mut UnixStream, inbox: &mut Vec<u8>) -> io::Result<Frame> {
    loop {
        if let Some((frame, length)) = Frame::decode(inbox)? {
            inbox.drain(..length);
            return Ok(frame);
        }
        inbox.reserve(4096);
        if stream.read_buf(inbox).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}
