//! Netlink messages as bytes.
//!
//! Requests are built from rtnetlink's types. Replies are read attribute by attribute, because those types
//! reject a whole message for one attribute that they misread, even an attribute that we have no use for.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use nix::libc;
use reconcilers::net::{Family, Mac};
use rtnetlink::packet_core::{
    NLM_F_ACK_TLVS, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NetlinkBuffer, NetlinkMessage, NlasIterator,
};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage};

pub const HEADER_LENGTH: usize = 16;
const NLMSGERR_ATTR_MSG: u16 = 1;

pub struct Request {
    pub message: RouteNetlinkMessage,
    pub flags: u16,
}

impl Request {
    pub fn new(message: RouteNetlinkMessage, flags: u16) -> Self {
        Self { message, flags }
    }
}

/// Encodes the requests as one datagram, and numbers them from 0.
pub fn datagram(requests: impl IntoIterator<Item = Request>) -> Vec<u8> {
    let mut datagram = Vec::new();
    for (request, sequence) in requests.into_iter().zip(0..) {
        let mut message = NetlinkMessage::from(request.message);
        message.header.flags = NLM_F_REQUEST | request.flags;
        message.header.sequence_number = sequence;
        message.finalize();
        let start = datagram.len();
        datagram.resize(start + message.buffer_len().next_multiple_of(4), 0);
        message.serialize(&mut datagram[start..]);
    }
    datagram
}

/// Encodes the request for a dump.
pub fn dump(message: RouteNetlinkMessage) -> Vec<u8> {
    datagram([Request::new(message, NLM_F_DUMP)])
}

pub struct Message<'a> {
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    pub payload: &'a [u8],
}

/// Splits a datagram into its messages.
pub fn messages(mut datagram: &[u8]) -> impl Iterator<Item = Result<Message<'_>>> {
    std::iter::from_fn(move || {
        let rest = Some(std::mem::take(&mut datagram)).filter(|rest| !rest.is_empty())?;
        Some(NetlinkBuffer::new_checked(rest).context("a netlink message is cut short").map(|buffer| {
            datagram = rest.get((buffer.length() as usize).next_multiple_of(4)..).unwrap_or_default();
            let (kind, flags, sequence) = (buffer.message_type(), buffer.flags(), buffer.sequence_number());
            Message { kind, flags, sequence, payload: buffer.payload() }
        }))
    })
}

/// An error that the kernel answered a request with.
#[derive(Debug, thiserror::Error)]
#[error("{}{}", nix::errno::Errno::from_raw(*code).desc(), detail.as_ref().map_or(String::new(), |d| format!(": {d}")))]
pub struct Refusal {
    pub code: i32,
    detail: Option<String>,
}

impl<'a> Message<'a> {
    /// Splits the message into the fixed header of its type and the attributes after it.
    pub fn split<const N: usize>(&self) -> Result<([u8; N], Attributes<'a>)> {
        let (header, rest) = self.payload.split_first_chunk().context("a netlink header is cut short")?;
        Ok((*header, Attributes::new(rest)?))
    }

    /// Returns the error in an acknowledgement, or in the end of a dump.
    pub fn refusal(&self) -> Option<Refusal> {
        let (code, rest) = self.payload.split_first_chunk()?;
        let code = Some(i32::from_ne_bytes(*code).wrapping_neg()).filter(|code| *code != 0)?;
        let echoed = if self.kind == NLMSG_DONE { 0 } else { HEADER_LENGTH };
        let attributes = rest.get(echoed..).filter(|_| self.flags & NLM_F_ACK_TLVS != 0);
        let detail = attributes.and_then(|bytes| Attributes::new(bytes).ok()?.text(NLMSGERR_ATTR_MSG));
        Some(Refusal { code, detail })
    }
}

#[derive(Clone, Copy)]
pub struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        NlasIterator::new(bytes)
            .try_for_each(|nla| nla.map(drop))
            .context("a netlink attribute is cut short")?;
        Ok(Self(bytes))
    }

    pub fn iter(self) -> impl Iterator<Item = (u16, &'a [u8])> {
        NlasIterator::new(self.0).flatten().filter_map(|nla| {
            let (kind, length) = (nla.kind(), usize::from(nla.length()));
            Some((kind, nla.into_inner().get(4..length)?))
        })
    }

    pub fn get(self, kind: u16) -> Option<&'a [u8]> {
        self.iter().find(|(other, _)| *other == kind).map(|(_, value)| value)
    }

    pub fn array<const N: usize>(self, kind: u16) -> Option<[u8; N]> {
        self.get(kind)?.try_into().ok()
    }

    pub fn number(self, kind: u16) -> Option<u32> {
        self.array(kind).map(u32::from_ne_bytes)
    }

    pub fn mac(self, kind: u16) -> Option<Mac> {
        self.array(kind).map(Mac)
    }

    pub fn ip(self, kind: u16) -> Option<IpAddr> {
        self.array::<4>(kind).map(IpAddr::from).or_else(|| self.array::<16>(kind).map(IpAddr::from))
    }

    /// Reads a string. Bytes that are not UTF-8 become `?`, so that a device name keeps within its length.
    pub fn text(self, kind: u16) -> Option<String> {
        let bytes = self.get(kind)?.split(|byte| *byte == 0).next()?;
        Some(String::from_utf8_lossy(bytes).replace(char::REPLACEMENT_CHARACTER, "?"))
    }

    /// Returns the attributes inside one, and none if it is absent.
    pub fn nested(self, kind: u16) -> Result<Self> {
        Self::new(self.get(kind).unwrap_or_default())
    }

    /// Reads a prefix. The kernel leaves the attribute out for one of length 0.
    pub fn prefix(self, kind: u16, family: Family, length: u8) -> Result<IpNet> {
        match self.ip(kind) {
            Some(ip) => Ok(IpNet::new(ip, length)?),
            None if length == 0 => Ok(family.everything()),
            None => bail!("a prefix of length {length} has no address"),
        }
    }
}

/// Decodes an address family. Returns `None` for bridging, multicast routing, MPLS and so on.
pub fn ip_family(code: u8) -> Option<Family> {
    match i32::from(code) {
        libc::AF_INET => Some(Family::Ipv4),
        libc::AF_INET6 => Some(Family::Ipv6),
        _ => None,
    }
}

pub fn address_family(family: Family) -> AddressFamily {
    match family {
        Family::Ipv4 => AddressFamily::Inet,
        Family::Ipv6 => AddressFamily::Inet6,
    }
}
