//! Encodes and decodes the OpenFlow 1.3 messages that are in use.

use reconcilers::net::IfName;
use reconcilers::plan::Change;
use reconcilers::state::{Flow, FlowAction, FlowKey};

use super::wire::{Malformed, Reader, length, tlv};
use super::{actions, matches};

/// OpenFlow 1.3 has this number on the wire.
pub const VERSION: u8 = 4;
const HEADER_LENGTH: usize = 8;

const HELLO: u8 = 0;
const ERROR: u8 = 1;
const ECHO_REQUEST: u8 = 2;
const ECHO_REPLY: u8 = 3;
const EXPERIMENTER: u8 = 4;
const FLOW_MOD: u8 = 14;
const MULTIPART_REQUEST: u8 = 18;
const MULTIPART_REPLY: u8 = 19;
const BARRIER_REQUEST: u8 = 20;
const BARRIER_REPLY: u8 = 21;

/// This stands for any port, any group or no buffer.
const ANY: [u8; 4] = [0xff; 4];
const VERSION_BITMAP: u16 = 1;
const OXM_MATCH: u16 = 1;
pub const ALL_TABLES: u8 = 0xff;

/// A message without its version and transaction id.
pub struct Message {
    kind: u8,
    body: Vec<u8>,
}

/// What a message from the switch means.
pub enum Incoming<'a> {
    /// The switch asks for an echo, and this is the reply to send.
    Echo(Message),
    Error(String),
    /// This is part of the answer to [`dump`] or [`monitor`], or an update from the monitor.
    Part {
        more: bool,
        body: &'a [u8],
    },
    BarrierDone,
    /// The monitor sends these to pause when we fall behind, and to resume.
    Extension,
    Other,
}

/// A whole message, as it was received.
pub struct Frame {
    version: u8,
    pub xid: u32,
    message: Message,
}

impl Frame {
    /// Returns the first message of `buffer` and its length, once all of it is there.
    pub fn decode(buffer: &[u8]) -> Result<Option<(Self, usize)>, Malformed> {
        let Some(mut header) = buffer.get(..HEADER_LENGTH).map(Reader) else { return Ok(None) };
        let (version, kind, length, xid) = (header.u8()?, header.u8()?, header.u16()?.into(), header.u32()?);
        if length < HEADER_LENGTH {
            return Err(Malformed);
        }
        let message = buffer.get(HEADER_LENGTH..length).map(|body| Message { kind, body: body.to_vec() });
        Ok(message.map(|message| (Self { version, xid, message }, length)))
    }

    /// Reads the switch's first message, and returns whether it offers OpenFlow 1.3.
    pub fn offers_our_version(&self) -> Result<bool, Malformed> {
        self.offers(VERSION)
    }

    pub fn offers(&self, version: u8) -> Result<bool, Malformed> {
        if self.message.kind != HELLO {
            return Err(Malformed);
        }
        // Without a bitmap, the switch offers all versions up to that of the header.
        let mut is_offered = self.version >= version;
        let mut elements = Reader(&self.message.body);
        while !elements.0.is_empty() {
            if let (VERSION_BITMAP, bitmap) = elements.tlv()? {
                is_offered = Reader(bitmap).u32()? & 1 << version != 0;
            }
        }
        Ok(is_offered)
    }

    pub fn parse(&self) -> Result<Incoming<'_>, Malformed> {
        let mut body = Reader(&self.message.body);
        Ok(match self.message.kind {
            ECHO_REQUEST => Incoming::Echo(Message::new(ECHO_REPLY, &[body.0])),
            ERROR => Incoming::Error(error_text(body.u16()?, body.u16()?)),
            EXPERIMENTER => Incoming::Extension,
            MULTIPART_REPLY => {
                let (_kind, flags) = (body.u16()?, body.u16()?);
                Incoming::Part { more: flags & 1 != 0, body: body.0 }
            }
            BARRIER_REPLY => Incoming::BarrierDone,
            _ => Incoming::Other,
        })
    }
}

impl Message {
    fn new(kind: u8, parts: &[&[u8]]) -> Self {
        Self { kind, body: parts.concat() }
    }

    pub fn encode(&self, xid: u32) -> Vec<u8> {
        self.encode_as(VERSION, xid)
    }

    /// Encodes a message that is the same in another version.
    pub fn encode_as(&self, version: u8, xid: u32) -> Vec<u8> {
        let length = length(HEADER_LENGTH + self.body.len());
        [&[version, self.kind], &length, &xid.to_be_bytes()[..], &self.body].concat()
    }
}

fn error_text(kind: u16, code: u16) -> String {
    let meaning = match (kind, code) {
        (1, _) => "bad request",
        (2, _) => "bad action",
        (3, _) => "bad instruction",
        (4, _) => "bad match",
        (5, 1) => "the table is full",
        (5, _) => "the table cannot take this change",
        _ => "ovs-vswitchd's log has the reason",
    };
    format!("{meaning} (OpenFlow error type {kind}, code {code})")
}

fn multipart(kind: u16, body: &[&[u8]]) -> Message {
    let flags_and_padding = [0; 6];
    Message::new(MULTIPART_REQUEST, &[&kind.to_be_bytes(), &flags_and_padding, &body.concat()])
}

/// Offers OpenFlow 1.3, and no other version.
pub fn hello() -> Message {
    hello_of(VERSION)
}

pub fn hello_of(version: u8) -> Message {
    Message::new(HELLO, &[&tlv(VERSION_BITMAP, &(1_u32 << version).to_be_bytes())])
}

/// Asks for a reply once the switch has dealt with every earlier message.
pub fn barrier() -> Message {
    Message::new(BARRIER_REQUEST, &[])
}

/// Asks to be told when a flow of any table is added, changed or removed. This is an extension of the ONF's,
/// which Open vSwitch has from version 3.0 on.
pub fn monitor() -> Message {
    const EXTENSION: u16 = 0xffff;
    const FLOW_MONITOR: u32 = 1870;
    let (id, events) = (1_u32.to_be_bytes(), 0b1110_u16.to_be_bytes());
    let request: &[&[u8]] = &[&id, &events, &length(4), &ANY, &[ALL_TABLES, 0, 0, 0], &tlv(OXM_MATCH, &[])];
    multipart(EXTENSION, &[b"ONF\0", &FLOW_MONITOR.to_be_bytes(), &request.concat()])
}

/// Asks for the flows of a table whose cookie has the masked bits of `cookie`.
pub fn dump(table: u8, cookie: u64, mask: u64) -> Message {
    const FLOWS: u16 = 1;
    let (cookie, mask) = (cookie.to_be_bytes(), mask.to_be_bytes());
    multipart(FLOWS, &[&[table, 0, 0, 0], &ANY, &ANY, &[0; 4], &cookie, &mask, &tlv(OXM_MATCH, &[])])
}

/// Asks for the number of flows in each table.
pub fn table_counts() -> Message {
    const TABLES: u16 = 3;
    multipart(TABLES, &[])
}

/// Decodes one part of the answer to [`table_counts`], and returns the tables that have a flow.
pub fn decode_tables_in_use(part: &[u8]) -> Result<Vec<u8>, Malformed> {
    let mut part = Reader(part);
    let _padding = part.take(4)?;
    let mut tables = Vec::new();
    while !part.0.is_empty() {
        let (table, _padding, flows, _lookups) = (part.u8()?, part.take(3)?, part.u32()?, part.take(16)?);
        tables.extend((flows > 0).then_some(table));
    }
    Ok(tables)
}

/// Encodes a change. An update is sent as an addition, which replaces the flow with the same key in one step.
pub fn flow_mod(change: &Change<Flow>) -> Result<Message, String> {
    const ADD: u8 = 0;
    const DELETE_STRICT: u8 = 4;
    let Flow { key, cookie, actions } = change.object();
    if key.table == ALL_TABLES {
        return Err(format!("{ALL_TABLES} is not the number of a table"));
    }
    let (command, cookie_mask, actions) =
        if change.is_removal() { (DELETE_STRICT, [0xff; 8], &[][..]) } else { (ADD, [0; 8], &actions[..]) };
    let (no_timeouts, no_flags) = ([0; 4], [0; 4]);
    let (cookie, priority) = (cookie.to_be_bytes(), key.priority.to_be_bytes());
    let head = [&cookie[..], &cookie_mask, &[key.table, command], &no_timeouts, &priority].concat();
    let matches = tlv(OXM_MATCH, &matches::encode(&key.matches)?);
    let message =
        Message::new(FLOW_MOD, &[&head, &ANY, &ANY, &ANY, &no_flags, &matches, &actions::encode(actions)?]);
    if HEADER_LENGTH + message.body.len() > usize::from(u16::MAX) {
        return Err("the flow is too long for an OpenFlow message".to_owned());
    }
    Ok(message)
}

/// Decodes the flows in one part of the answer to [`dump`].
pub fn decode_flows(bridge: IfName, part: &[u8]) -> Result<Vec<Flow>, Malformed> {
    let mut part = Reader(part);
    let _padding = part.take(4)?;
    let mut flows = Vec::new();
    while !part.0.is_empty() {
        let length = usize::from(part.u16()?).checked_sub(2).ok_or(Malformed)?;
        flows.push(decode_flow(bridge, Reader(part.take(length)?))?);
    }
    Ok(flows)
}

fn decode_flow(bridge: IfName, mut entry: Reader) -> Result<Flow, Malformed> {
    let (table, _padding_and_age) = (entry.u8()?, entry.take(9)?);
    let (priority, timeouts, _flags_and_padding) = (entry.u16()?, entry.array::<4>()?, entry.take(6)?);
    let (cookie, _counters) = (u64::from_be_bytes(entry.array()?), entry.take(16)?);
    let matches = matches::decode(entry.tlv()?.1)?;
    let mut actions = actions::decode(entry)?;
    if timeouts != [0; 4] {
        actions.push(FlowAction::Other(timeouts.to_vec()));
    }
    Ok(Flow { key: Box::new(FlowKey { bridge, table, priority, matches }), cookie, actions })
}
