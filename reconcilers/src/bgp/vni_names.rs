//! The names of a VNI's devices. They are ovn-bgp-agent's, so that its devices can be taken over.

use std::fmt::Display;
use std::io::{Cursor, Write};

use uuid::Uuid;

use super::classes;
use crate::net::IfName;
use crate::plan::Subject;
use crate::vpn::Vni;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Device {
    Vrf,
    Bridge,
    Vxlan,
    /// The dummy device whose addresses `ovn_evpn_driver` announces. Those of its classes count as such too.
    Announcer,
}

impl Device {
    /// Lists every kind, each master before its members.
    pub const ALL: [Self; 4] = [Self::Vrf, Self::Bridge, Self::Vxlan, Self::Announcer];

    fn prefix(self) -> &'static str {
        match self {
            Self::Vrf => "vrf-",
            Self::Bridge => "br-",
            Self::Vxlan => "vxlan-",
            Self::Announcer => "lo-",
        }
    }

    pub fn of(self, vni: Vni) -> IfName {
        // The longest such name has 14 bytes, so it always fits.
        joined(self.prefix(), vni).unwrap_or_default()
    }

    /// Returns the VNI whose device of this kind would have this name.
    pub fn vni_in(self, name: IfName) -> Option<Vni> {
        let of_class = || classes::of_dummy(name).filter(|_| self == Self::Announcer)?.0;
        number_in(self.prefix(), name).or_else(of_class)
    }
}

/// Writes a name without allocating, as a pass makes several for each device.
fn joined(prefix: &str, rest: impl Display) -> Option<IfName> {
    let mut name = Cursor::new([0; 15]);
    write!(name, "{prefix}{rest}").ok()?;
    IfName::observed(str::from_utf8(&name.get_ref()[..usize::try_from(name.position()).ok()?]).ok()?)
}

fn number_in(prefix: &str, name: IfName) -> Option<Vni> {
    name.as_str().strip_prefix(prefix).filter(|digits| !digits.starts_with('0'))?.parse().ok()
}

/// Returns the heading of the objects that a VNI needs whoever uses it.
pub(super) fn vni_subject(vni: Vni) -> Subject {
    Subject::named("VNI", vni)
}

/// Returns the heading of the objects that join one provider network to a VNI.
pub(super) fn network_subject(pair: Veth) -> Subject {
    Subject::named("network on", pair.inside)
}

/// Tells whether the method `vrf` would give a provider network's anycast gateway this name.
pub(super) fn is_anycast_gateway(device: IfName) -> bool {
    Veth::named(device).is_some_and(|pair| pair.inside == device) && device.as_str().starts_with("vrf")
}

/// The pair that joins a provider bridge to a VNI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Veth {
    /// The end in the VRF or the Linux bridge.
    pub inside: IfName,
    /// The end in Open vSwitch.
    pub outside: IfName,
}

/// The prefixes of `ovn_evpn_driver`'s pairs, for a flat and for a VLAN network.
const ROUTER_PAIRS: [[&str; 2]; 2] = [["veth-vrf-", "veth-ovs-"], ["vlan-", "vlan-ovs-"]];

impl Veth {
    /// Returns the pair of a provider network, which is named after its localnet port.
    pub fn of_network(localnet: Uuid) -> Self {
        Self::of_network_starting(&localnet.hyphenated().encode_lower(&mut Uuid::encode_buffer())[..11])
    }

    fn of_network_starting(start: &str) -> Self {
        let name = |prefix| joined(prefix, start).unwrap_or_default();
        Self { inside: name("vrf"), outside: name("ovs") }
    }

    /// Returns the pair of `ovn_evpn_driver`, or `None` if its names would be too long.
    pub fn of_routers(vni: Vni, tagged: bool) -> Option<Self> {
        let [inside, outside] = ROUTER_PAIRS[usize::from(tagged)];
        Some(Self { inside: joined(inside, vni)?, outside: joined(outside, vni)? })
    }

    /// Tells whether `ovn_evpn_driver` would give an end of a pair this name.
    pub fn is_of_routers(name: IfName) -> bool {
        Self::named(name).is_some_and(|pair| !is_anycast_gateway(pair.inside))
    }

    /// Returns the pair that has an end of this name.
    pub fn named(name: IfName) -> Option<Self> {
        let text = name.as_str();
        if let Some(start) =
            text.strip_prefix("vrf").or(text.strip_prefix("ovs")).filter(|start| start.len() == 11)
        {
            let fits = |(at, byte): (usize, u8)| match at {
                8 => byte == b'-',
                _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
            };
            return start.bytes().enumerate().all(fits).then(|| Self::of_network_starting(start));
        }
        [false, true].into_iter().find_map(|tagged| {
            let vni = ROUTER_PAIRS[usize::from(tagged)].iter().find_map(|prefix| number_in(prefix, name))?;
            Self::of_routers(vni, tagged)
        })
    }
}

#[test]
fn only_the_very_names_that_are_made_are_recognised() {
    let name = |text| IfName::observed(text).unwrap();
    let pair = Veth::of_network("0a1b2c3d-4e5f-4000-8000-000000000000".parse().unwrap());
    assert_eq!((pair.inside, pair.outside), (name("vrf0a1b2c3d-4e"), name("ovs0a1b2c3d-4e")));
    assert_eq!(Veth::named(pair.outside), Some(pair));
    assert_eq!(Veth::named(name("vlan-ovs-7")).map(|pair| pair.inside), Some(name("vlan-7")));
    for other in ["vrf0A1B2C3D-4E", "vrf-0a1b2c3d4e", "ovs-system", "veth-vrf-07", "vlan-ex", "vlan-1000000"]
    {
        assert_eq!(Veth::named(name(other)), None, "{other}");
    }
    assert_eq!(
        ["br-7", "br-07", "br-ex"].map(|text| Device::Bridge.vni_in(name(text)).is_some()),
        [true, false, false]
    );
}
