//! The OpenFlow messages in use, to and from bytes.

use reconcilers::net::IfName;
use reconcilers::plan::Change;
use reconcilers::state::{Flow, FlowAction, FlowKey};

use super::matches::Field;
use super::wire::{Malformed, Reader, Version, element, length, padded};
use super::{actions, matches};

const HELLO: u8 = 0;
const ERROR: u8 = 1;
const ECHO_REQUEST: u8 = 2;
const ECHO_REPLY: u8 = 3;
const EXPERIMENTER: u8 = 4;
const FLOW_MOD: u8 = 14;

const NICIRA: [u8; 4] = [0x00, 0x00, 0x23, 0x20];
const ONF: [u8; 4] = *b"ONF\0";
/// No port, group or buffer in particular.
const ANY: [u8; 4] = [0xff; 4];
const VERSION_BITMAP: u16 = 1;
const OXM_MATCH: u16 = 1;
pub const ALL_TABLES: u8 = 0xff;

/// A message without its version and transaction id.
pub struct Message {
    kind: u8,
    body: Vec<u8>,
}

/// What a message from the switch means to us.
pub enum Incoming<'a> {
    /// To be answered with this.
    Echo(Message),
    Error(String),
    /// Part of the answer to [`dump`] or [`monitor`], or an update from the monitor.
    Part {
        more: bool,
        body: &'a [u8],
    },
    BarrierDone,
    /// The monitor pauses and resumes with these when we fall behind.
    Extension,
    Other,
}

/// A whole message as it was received.
pub struct Frame {
    version: u8,
    pub xid: u32,
    message: Message,
}

impl Frame {
    /// The first message of `buffer` and its length, once all of it is there.
    pub fn decode(buffer: &[u8]) -> Result<Option<(Self, usize)>, Malformed> {
        let Some(mut header) = buffer.get(..8).map(Reader) else { return Ok(None) };
        let (version, kind, length, xid) = (header.u8()?, header.u8()?, header.u16()?.into(), header.u32()?);
        if length < 8 {
            return Err(Malformed);
        }
        let message = buffer.get(8..length).map(|body| Message { kind, body: body.to_vec() });
        Ok(message.map(|message| (Self { version, xid, message }, length)))
    }

    /// The best version that the switch offers in this, its first message.
    pub fn choose_version(&self) -> Result<Option<Version>, Malformed> {
        if self.message.kind != HELLO {
            return Err(Malformed);
        }
        // Without a bitmap, it offers all versions up to that of the header.
        let mut offered = u32::MAX >> 31_u8.saturating_sub(self.version);
        let mut elements = Reader(&self.message.body);
        while !elements.0.is_empty() {
            if let (VERSION_BITMAP, bitmap) = elements.element()? {
                offered = Reader(bitmap).u32()?;
            }
        }
        Ok(Version::PREFERRED.into_iter().find(|&version| offered & 1 << version as u8 != 0))
    }

    pub fn meaning(&self, version: Version) -> Result<Incoming<'_>, Malformed> {
        let mut body = Reader(&self.message.body);
        Ok(match self.message.kind {
            ECHO_REQUEST => Incoming::Echo(Message { kind: ECHO_REPLY, body: body.0.to_vec() }),
            ERROR => Incoming::Error(error_text(version, body.u16()?, body.u16()?)),
            EXPERIMENTER => Incoming::Extension,
            kind if kind == multipart_kind(version) + 1 => {
                let (_kind, flags) = (body.u16()?, body.u16()?);
                Incoming::Part { more: flags & 1 != 0, body: body.0 }
            }
            kind if kind == barrier(version).kind + 1 => Incoming::BarrierDone,
            _ => Incoming::Other,
        })
    }
}

impl Message {
    fn new(kind: u8, parts: &[&[u8]]) -> Self {
        Self { kind, body: parts.concat() }
    }

    pub fn encode(&self, version: Version, xid: u32) -> Vec<u8> {
        [&[version as u8, self.kind], &length(self.body.len() + 8), &xid.to_be_bytes()[..], &self.body]
            .concat()
    }
}

fn error_text(version: Version, kind: u16, code: u16) -> String {
    let meaning = match (version == Version::V10, kind, code) {
        (_, 1, _) => "bad request",
        (_, 2, _) => "bad action",
        (true, 3, 0) | (false, 5, 1) => "the table is full",
        (true, 3, _) | (false, 5, _) => "the table cannot take this change",
        (false, 3, _) => "bad instruction",
        (false, 4, _) => "bad match",
        _ => "ovs-vswitchd's log has the reason",
    };
    format!("{meaning} (OpenFlow error type {kind}, code {code})")
}

fn multipart_kind(version: Version) -> u8 {
    if version == Version::V10 { 16 } else { 18 }
}

fn multipart(version: Version, kind: u16, body: &[&[u8]]) -> Message {
    let flags_and_padding: &[u8] = if version == Version::V10 { &[0; 2] } else { &[0; 6] };
    Message::new(multipart_kind(version), &[&kind.to_be_bytes(), flags_and_padding, &body.concat()])
}

fn extension_multipart(version: Version, vendor: [u8; 4], subtype: u32, body: &[&[u8]]) -> Message {
    let padding: &[u8] = if version == Version::V10 { &[0; 4] } else { &[] };
    multipart(version, 0xffff, &[&vendor, &subtype.to_be_bytes(), padding, &body.concat()])
}

/// Offers this version alone, and sets the connection up for the other messages.
pub fn greeting(version: Version) -> Vec<Message> {
    let bitmap = element(VERSION_BITMAP, &(1_u32 << version as u8).to_be_bytes());
    let mut messages = vec![Message::new(HELLO, &[&bitmap])];
    if version == Version::V10 {
        // NXT_FLOW_MOD_TABLE_ID: the upper byte of a flow change's command names its table.
        messages.push(Message::new(EXPERIMENTER, &[&NICIRA, &15_u32.to_be_bytes(), &padded(vec![1])]));
    }
    messages
}

/// The switch answers this after everything that came before it.
pub fn barrier(version: Version) -> Message {
    Message::new(multipart_kind(version) + 2, &[])
}

/// Asks to be told when a flow of any table is added, changed or removed.
pub fn monitor(version: Version) -> Message {
    let (id, events) = (1_u32.to_be_bytes(), 0b1110_u16.to_be_bytes());
    let everything = element(OXM_MATCH, &[]);
    match version {
        Version::V10 | Version::V12 => {
            let body: &[&[u8]] = &[&id, &events, &ANY[..2], &length(0), &[ALL_TABLES], &[0; 5]];
            extension_multipart(version, NICIRA, 2, body)
        }
        Version::V13 => {
            let body: &[&[u8]] = &[&id, &events, &length(4), &ANY, &[ALL_TABLES], &[0; 3], &everything];
            extension_multipart(version, ONF, 1870, body)
        }
        Version::V14 | Version::V15 => {
            multipart(version, 16, &[&id, &ANY, &ANY, &events, &[ALL_TABLES, 0], &everything])
        }
    }
}

/// Asks for the flows of a table whose cookie has the masked bits of `cookie`.
pub fn dump(version: Version, table: u8, cookie: u64, mask: u64) -> Message {
    let (cookie, mask) = (cookie.to_be_bytes(), mask.to_be_bytes());
    if version == Version::V10 {
        let fields = Field::Cookie.encode(version, &cookie, &mask);
        let body: &[&[u8]] = &[&ANY[..2], &length(fields.len()), &[table, 0, 0, 0], &padded(fields)];
        return extension_multipart(version, NICIRA, 0, body);
    }
    multipart(version, 1, &[&[table, 0, 0, 0], &ANY, &ANY, &[0; 4], &cookie, &mask, &element(OXM_MATCH, &[])])
}

/// An update is an addition, which replaces the flow with the same key in one step.
pub fn flow_mod(version: Version, change: &Change<Flow>) -> Result<Message, String> {
    const ADD: u8 = 0;
    const DELETE_STRICT: u8 = 4;
    let (Flow { key, cookie, actions }, removal) = (change.object(), change.is_removal());
    if key.table == ALL_TABLES {
        return Err(format!("{ALL_TABLES} is not the number of a table"));
    }
    let mut fields = matches::encode(version, &key.matches)?;
    let actions = actions::encode(version, if removal { &[] } else { actions })?;
    let command = [key.table, if removal { DELETE_STRICT } else { ADD }];
    let (cookie, no_timeouts) = (cookie.to_be_bytes(), [0; 4]);
    let common = [&command[..], &no_timeouts, &key.priority.to_be_bytes(), &ANY].concat();
    let message = if version == Version::V10 {
        if removal {
            fields.extend(Field::Cookie.encode(version, &cookie, &[]));
        }
        let new_cookie = if removal { [0; 8] } else { cookie };
        let head: &[&[u8]] = &[&NICIRA, &13_u32.to_be_bytes(), &new_cookie, &common, &ANY[..2], &[0; 2]];
        Message::new(
            EXPERIMENTER,
            &[&head.concat(), &length(fields.len()), &[0; 6], &padded(fields), &actions],
        )
    } else {
        let mask = if removal { [0xff; 8] } else { [0; 8] };
        let matches = element(OXM_MATCH, &fields);
        Message::new(FLOW_MOD, &[&cookie, &mask, &common, &ANY, &ANY, &[0; 4], &matches, &actions])
    };
    if message.body.len() + 8 > usize::from(u16::MAX) {
        return Err("the flow is too long for an OpenFlow message".to_owned());
    }
    Ok(message)
}

/// The flows in one part of the answer to [`dump`].
pub fn decode_flows(version: Version, bridge: IfName, part: &[u8]) -> Result<Vec<Flow>, Malformed> {
    let mut part = Reader(part);
    // Padding, which in 1.0 follows the vendor and the subtype.
    part.take(if version == Version::V10 { 12 } else { 4 })?;
    let mut flows = Vec::new();
    while !part.0.is_empty() {
        let length = usize::from(part.u16()?).checked_sub(2).ok_or(Malformed)?;
        flows.push(decode_flow(version, bridge, Reader(part.take(length)?))?);
    }
    Ok(flows)
}

fn decode_flow(version: Version, bridge: IfName, mut entry: Reader) -> Result<Flow, Malformed> {
    // 1.5 has moved the age and the counters from the fixed part to a list after the match.
    let (padding, age, counters) = if version == Version::V15 { (2, 0, 0) } else { (0, 8, 16) };
    entry.take(padding)?;
    let table = entry.u8()?;
    entry.take(1 + age)?;
    let (priority, timeouts) = (entry.u16()?, entry.array::<4>()?);
    let match_length_or_flags = usize::from(entry.u16()?);
    entry.take(4 - padding)?;
    let cookie = entry.u64()?;
    entry.take(counters)?;
    let fields = if version == Version::V10 {
        Reader(entry.take(match_length_or_flags.next_multiple_of(8))?).take(match_length_or_flags)?
    } else {
        entry.element()?.1
    };
    if version == Version::V15 {
        entry.element()?;
    }
    let mut actions = actions::decode(version, entry)?;
    if timeouts != [0; 4] {
        actions.push(FlowAction::Other(timeouts.to_vec()));
    }
    let key = FlowKey { bridge, table, priority, matches: matches::decode(version, fields)? };
    Ok(Flow { key: Box::new(key), cookie, actions })
}
