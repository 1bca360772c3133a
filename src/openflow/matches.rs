//! Encodes and decodes a flow's match, which is a list of OXM fields.

use std::net::IpAddr;

use ipnet::IpNet;
use reconcilers::net::{Family, Mac};
use reconcilers::state::FlowMatch;

use super::wire::{Malformed, Reader, decode_port, encode_port};

const IPV4: [u8; 2] = [0x08, 0x00];
const IPV6: [u8; 2] = [0x86, 0xdd];
const UDP: u8 = 17;
const ICMP6: u8 = 58;

/// The class `OPENFLOW_BASIC`, above the seven bits of a field's number.
const BASIC: isize = 0x8000 << 7;

/// Each value is a field's class and number. The class of `VlanTci` is `NXM_0`, which is 0.
#[derive(Clone, Copy)]
pub enum Field {
    InPort = BASIC,
    EthDst = BASIC | 3,
    EthSrc = BASIC | 4,
    EthType = BASIC | 5,
    VlanTci = 4,
    IpProto = BASIC | 10,
    Ipv4Src = BASIC | 11,
    Ipv4Dst = BASIC | 12,
    UdpDst = BASIC | 16,
    Ipv6Src = BASIC | 26,
    Ipv6Dst = BASIC | 27,
    Icmp6Type = BASIC | 29,
}

impl Field {
    /// Encodes the field with a value. An empty mask stands for all bits.
    pub fn encode(self, value: &[u8], mask: &[u8]) -> Vec<u8> {
        let has_mask = u32::from(!mask.is_empty());
        let header = (self as u32) << 9 | has_mask << 8 | (value.len() + mask.len()) as u32;
        [&header.to_be_bytes(), value, mask].concat()
    }
}

/// One field, as it is on the wire.
pub struct RawField<'a> {
    id: u32,
    value: &'a [u8],
    mask: &'a [u8],
}

impl<'a> RawField<'a> {
    pub fn decode(bytes: &mut Reader<'a>) -> Result<Self, Malformed> {
        let header = bytes.u32()?;
        let payload = bytes.take((header & 0xff) as usize)?;
        let (value, mask) = payload.split_at(payload.len() / if header & 0x100 == 0 { 1 } else { 2 });
        Ok(Self { id: header >> 9, value, mask })
    }

    /// Returns the value, if this is `field` and has no mask.
    pub fn exact<const N: usize>(&self, field: Field) -> Option<[u8; N]> {
        self.value.try_into().ok().filter(|_| self.id == field as u32 && self.mask.is_empty())
    }

    /// Returns the prefix, if this is one of the two fields.
    fn prefix(&self, ipv4: Field, ipv6: Field) -> Option<IpNet> {
        let address = |bytes: &[u8]| match self.id {
            id if id == ipv4 as u32 => <[u8; 4]>::try_from(bytes).ok().map(IpAddr::from),
            id if id == ipv6 as u32 => <[u8; 16]>::try_from(bytes).ok().map(IpAddr::from),
            _ => None,
        };
        match self.mask {
            [] => address(self.value).map(IpNet::from),
            mask => IpNet::with_netmask(address(self.value)?, address(mask)?).ok().map(|net| net.trunc()),
        }
    }
}

/// Encodes a match. Each field comes after its prerequisites, as the switch demands.
pub fn encode(matches: &FlowMatch) -> Result<Vec<u8>, String> {
    let FlowMatch { family, in_port, eth_src, eth_dst, ip_src, ip_dst, udp_dst, icmp6_type, other } = matches;
    if !other.is_empty() {
        return Ok(other.clone());
    }
    let exact = |field: Field, value: &[u8]| field.encode(value, &[]);
    let prefix = |ipv4: Field, ipv6: Field, prefix| match prefix {
        IpNet::V4(prefix) => ipv4.encode(&prefix.network().octets(), &prefix.netmask().octets()),
        IpNet::V6(prefix) => ipv6.encode(&prefix.network().octets(), &prefix.netmask().octets()),
    };
    let fields = [
        in_port.map(encode_port).transpose()?.map(|port| exact(Field::InPort, &port)),
        eth_src.map(|mac| exact(Field::EthSrc, &mac.0)),
        eth_dst.map(|mac| exact(Field::EthDst, &mac.0)),
        family.map(|family| exact(Field::EthType, if family == Family::Ipv4 { &IPV4 } else { &IPV6 })),
        ip_src.map(|source| prefix(Field::Ipv4Src, Field::Ipv6Src, source)),
        ip_dst.map(|destination| prefix(Field::Ipv4Dst, Field::Ipv6Dst, destination)),
        udp_dst.map(|_| exact(Field::IpProto, &[UDP])),
        udp_dst.map(|port| exact(Field::UdpDst, &port.to_be_bytes())),
        icmp6_type.map(|_| exact(Field::IpProto, &[ICMP6])),
        icmp6_type.map(|kind| exact(Field::Icmp6Type, &[kind])),
    ];
    Ok(fields.into_iter().flatten().flatten().collect())
}

/// Decodes a match. If [`FlowMatch`] cannot express all of it, its bytes are kept too, in their order, so that
/// the flow can be removed.
pub fn decode(fields: &[u8]) -> Result<FlowMatch, Malformed> {
    let mut matches = FlowMatch::default();
    let (mut protocol, mut understood) = (None, true);
    let mut bytes = Reader(fields);
    while !bytes.0.is_empty() {
        let field = RawField::decode(&mut bytes)?;
        if let Some(port) = field.exact(Field::InPort) {
            matches.in_port = Some(decode_port(port));
        } else if let Some(mac) = field.exact(Field::EthSrc) {
            matches.eth_src = Some(Mac(mac));
        } else if let Some(mac) = field.exact(Field::EthDst) {
            matches.eth_dst = Some(Mac(mac));
        } else if let Some(kind @ (IPV4 | IPV6)) = field.exact(Field::EthType) {
            matches.family = Some(if kind == IPV4 { Family::Ipv4 } else { Family::Ipv6 });
        } else if let Some(source) = field.prefix(Field::Ipv4Src, Field::Ipv6Src) {
            matches.ip_src = Some(source);
        } else if let Some(destination) = field.prefix(Field::Ipv4Dst, Field::Ipv6Dst) {
            matches.ip_dst = Some(destination);
        } else if let Some([number]) = field.exact(Field::IpProto) {
            protocol = Some(number);
        } else if let Some([kind]) = field.exact(Field::Icmp6Type) {
            matches.icmp6_type = Some(kind);
        } else if let Some(port) = field.exact(Field::UdpDst) {
            matches.udp_dst = Some(u16::from_be_bytes(port));
        } else {
            understood = false;
        }
    }
    if !understood || protocol != matches.udp_dst.map(|_| UDP).or(matches.icmp6_type.map(|_| ICMP6)) {
        matches.other = fields.to_vec();
    }
    Ok(matches)
}
