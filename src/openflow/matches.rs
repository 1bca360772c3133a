//! The match of a flow as a list of fields: NXM in OpenFlow 1.0, OXM later.

use std::net::IpAddr;

use ipnet::IpNet;
use reconcilers::net::{Family, Mac};
use reconcilers::state::FlowMatch;

use super::wire::{Malformed, Reader, Version};

const IPV4: [u8; 2] = [0x08, 0x00];
const IPV6: [u8; 2] = [0x86, 0xdd];
const UDP: u8 = 17;
const ICMP6: u8 = 58;

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    InPort,
    EthDst,
    EthSrc,
    EthType,
    VlanTci,
    IpProto,
    IpSrc(Family),
    IpDst(Family),
    UdpDst,
    Icmp6Type,
    /// Restricts an OpenFlow 1.0 request to some cookies. Later versions have a place for that.
    Cookie,
}

impl Field {
    /// The field's class and number, as in its header.
    fn id(self, version: Version) -> u32 {
        let (nxm, oxm): ((u32, u32), _) = match self {
            Self::InPort => ((0, 0), Some(0)),
            Self::EthDst => ((0, 1), Some(3)),
            Self::EthSrc => ((0, 2), Some(4)),
            Self::EthType => ((0, 3), Some(5)),
            Self::VlanTci => ((0, 4), None),
            Self::IpProto => ((0, 6), Some(10)),
            Self::IpSrc(Family::Ipv4) => ((0, 7), Some(11)),
            Self::IpDst(Family::Ipv4) => ((0, 8), Some(12)),
            Self::IpSrc(Family::Ipv6) => ((1, 19), Some(26)),
            Self::IpDst(Family::Ipv6) => ((1, 20), Some(27)),
            Self::UdpDst => ((0, 12), Some(16)),
            Self::Icmp6Type => ((1, 21), Some(29)),
            Self::Cookie => ((1, 30), None),
        };
        let (class, number) = oxm.filter(|_| version != Version::V10).map_or(nxm, |number| (0x8000, number));
        class << 16 | number << 9
    }

    /// An empty mask means all bits.
    pub fn encode(self, version: Version, value: &[u8], mask: &[u8]) -> Vec<u8> {
        let header = self.id(version) | u32::from(!mask.is_empty()) << 8 | (value.len() + mask.len()) as u32;
        [&header.to_be_bytes(), value, mask].concat()
    }
}

/// One field as it is on the wire.
pub struct Entry<'a> {
    id: u32,
    value: &'a [u8],
    mask: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn decode(bytes: &mut Reader<'a>) -> Result<Self, Malformed> {
        let header = bytes.u32()?;
        let payload = bytes.take((header & 0xff) as usize)?;
        let (value, mask) = payload.split_at(payload.len() / if header & 0x100 == 0 { 1 } else { 2 });
        Ok(Self { id: header & !0x1ff, value, mask })
    }

    /// The value, if this is `field` and has no mask.
    pub fn exact<const N: usize>(&self, field: Field, version: Version) -> Option<[u8; N]> {
        self.value.try_into().ok().filter(|_| self.id == field.id(version) && self.mask.is_empty())
    }

    fn port(&self, version: Version) -> Option<u32> {
        let exact = self.id == Field::InPort.id(version) && self.mask.is_empty();
        version.decode_port(&mut Reader(self.value)).ok().filter(|_| exact)
    }

    fn prefix(&self, field: fn(Family) -> Field, version: Version) -> Option<IpNet> {
        let family = Family::BOTH.into_iter().find(|&family| self.id == field(family).id(version))?;
        let address = |bytes: &[u8]| match family {
            Family::Ipv4 => <[u8; 4]>::try_from(bytes).ok().map(IpAddr::from),
            Family::Ipv6 => <[u8; 16]>::try_from(bytes).ok().map(IpAddr::from),
        };
        match self.mask {
            [] => address(self.value).map(IpNet::from),
            mask => IpNet::with_netmask(address(self.value)?, address(mask)?).ok().map(|net| net.trunc()),
        }
    }
}

/// Each field comes after those that it presupposes, as the switch demands.
pub fn encode(version: Version, matches: &FlowMatch) -> Result<Vec<u8>, String> {
    let FlowMatch { family, in_port, eth_src, eth_dst, ip_src, ip_dst, udp_dst, icmp6_type, other } = matches;
    if !other.is_empty() {
        return Ok(other.clone());
    }
    let exact = |field: Field, value: &[u8]| field.encode(version, value, &[]);
    let prefix = |field: fn(Family) -> Field, prefix: IpNet| {
        let octets = |address| match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        let field = field(Family::of(prefix.addr()));
        field.encode(version, &octets(prefix.network()), &octets(prefix.netmask()))
    };
    let fields = [
        in_port.map(|port| version.encode_port(port)).transpose()?.map(|port| exact(Field::InPort, &port)),
        eth_src.map(|mac| exact(Field::EthSrc, &mac.0)),
        eth_dst.map(|mac| exact(Field::EthDst, &mac.0)),
        family.map(|family| exact(Field::EthType, if family == Family::Ipv4 { &IPV4 } else { &IPV6 })),
        ip_src.map(|source| prefix(Field::IpSrc, source)),
        ip_dst.map(|destination| prefix(Field::IpDst, destination)),
        udp_dst.map(|_| exact(Field::IpProto, &[UDP])),
        udp_dst.map(|port| exact(Field::UdpDst, &port.to_be_bytes())),
        icmp6_type.map(|_| exact(Field::IpProto, &[ICMP6])),
        icmp6_type.map(|kind| exact(Field::Icmp6Type, &[kind])),
    ];
    Ok(fields.into_iter().flatten().flatten().collect())
}

/// A match that says more than [`FlowMatch`] can is also kept whole: the order of its fields matters.
pub fn decode(version: Version, fields: &[u8]) -> Result<FlowMatch, Malformed> {
    let mut matches = FlowMatch::default();
    let (mut protocol, mut understood) = (None, true);
    let mut bytes = Reader(fields);
    while !bytes.0.is_empty() {
        let entry = Entry::decode(&mut bytes)?;
        if let Some(port) = entry.port(version) {
            matches.in_port = Some(port);
        } else if let Some(mac) = entry.exact(Field::EthSrc, version) {
            matches.eth_src = Some(Mac(mac));
        } else if let Some(mac) = entry.exact(Field::EthDst, version) {
            matches.eth_dst = Some(Mac(mac));
        } else if let Some(kind @ (IPV4 | IPV6)) = entry.exact(Field::EthType, version) {
            matches.family = Some(if kind == IPV4 { Family::Ipv4 } else { Family::Ipv6 });
        } else if let Some(source) = entry.prefix(Field::IpSrc, version) {
            matches.ip_src = Some(source);
        } else if let Some(destination) = entry.prefix(Field::IpDst, version) {
            matches.ip_dst = Some(destination);
        } else if let Some([number]) = entry.exact(Field::IpProto, version) {
            protocol = Some(number);
        } else if let Some([kind]) = entry.exact(Field::Icmp6Type, version) {
            matches.icmp6_type = Some(kind);
        } else if let Some(port) = entry.exact(Field::UdpDst, version) {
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
