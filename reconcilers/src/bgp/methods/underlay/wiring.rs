//! The objects for one exposure: the way in, and the announcement that needs it.

use std::net::IpAddr;

use ipnet::IpNet;

use super::bridge::Entrance;
use crate::bgp::desired::Desired;
use crate::bgp::select::exposure::{Candidate, Path, Role};
use crate::bgp::select::reason::{Exclusion, Outcome, Wait};
use crate::plan::{Object, Subject, Wanted};
use crate::settings::{Advertisement, Driver, Settings};
use crate::state::{Address, HostObject, Key, NdpProxy, Neighbour, Route, Rule};

pub(super) fn want(
    exposure: &Candidate,
    entrance: Option<&Entrance>,
    settings: &Settings,
    expired: bool,
    desired: &mut Desired,
) {
    let Candidate { prefix, provider, .. } = exposure;
    let status = match entrance {
        None => Outcome::Waiting(Wait::Bridge(provider.bridge)),
        Some(entrance) => {
            let mut needs = wire(exposure, entrance, settings.driver, &mut desired.objects);
            let is_subnet = matches!(exposure.path, Path::Subnet { .. });
            match &entrance.needs {
                _ if is_subnet && settings.tenants.advertisement == Advertisement::Host => {
                    Outcome::LeftOut(Exclusion::AnnouncedByHost)
                }
                _ if expired => Outcome::Waiting(Wait::Expired),
                None => Outcome::Waiting(Wait::PatchPort {
                    bridge: provider.bridge,
                    localnet: provider.localnet.clone(),
                }),
                Some(shared) => {
                    needs.extend_from_slice(&shared[usize::from(prefix.addr().is_ipv6())]);
                    announce(exposure, needs, desired);
                    Outcome::Announced
                }
            }
        }
    };
    desired.note(exposure, status);
}

/// Returns the keys of all that packets to this exposure pass through.
fn wire(
    exposure: &Candidate,
    entrance: &Entrance,
    driver: Driver,
    objects: &mut Wanted<HostObject>,
) -> Vec<Key> {
    let Entrance { device, table, .. } = *entrance;
    let family = usize::from(exposure.prefix.addr().is_ipv6());
    let default = &entrance.defaults[family];
    let link: Vec<_> = [Key::Link(device)].into_iter().chain(default.clone()).collect();
    let mut steer = |to: IpNet, via: Option<IpAddr>| {
        let subject = Subject::Prefix(to);
        // The kernel refuses a next hop that the same table has no route to.
        let hop = via.map(|via| {
            objects.add(Route::new(table, via.into(), device, None), &Subject::Prefix(via.into()), &link)
        });
        let route = objects.add(
            Route::new(table, to, device, via),
            &subject,
            hop.as_ref().map_or(&link[..], std::slice::from_ref),
        );
        let rule = match &entrance.rules[family] {
            Some(rule) => rule.clone(),
            None => objects.add(Rule::new(to, table), &subject, std::slice::from_ref(&route)),
        };
        let mut keys = Vec::with_capacity(8);
        keys.extend([route, rule].into_iter().chain(hop));
        keys
    };
    match exposure.path {
        Path::Subnet { via } => steer(exposure.prefix, Some(via)),
        Path::Inside { subnet, via } => steer(subnet, Some(via)),
        Path::Direct { mac, subnet } => {
            let mut keys = steer(exposure.prefix, None);
            let (subject, ip, role) =
                (Subject::Prefix(exposure.prefix), exposure.prefix.addr(), exposure.origin.role);
            // This follows ovn-bgp-agent's drivers, so that either program can take over from the other.
            let pins = driver == Driver::Northbound || role == Role::Gateway;
            // The route comes first, as it is what shows that these entries are ours.
            let route = [keys[0].clone()];
            if let Some(mac) = mac.filter(|_| pins) {
                keys.push(objects.add(Neighbour { device, ip, mac }, &subject, &route));
            }
            // Neutron's default gateway of an IPv6 subnet is its network address, which a VM must resolve.
            if let Some(subnet) = subnet.filter(|_| ip.is_ipv6()) {
                keys.push(objects.add(NdpProxy { device, ip: subnet.network() }, &subject, &route));
            }
            keys
        }
    }
}

/// FRR picks up an address on the device as a connected route, and a subnet as a kernel route.
pub(crate) fn announce(exposure: &Candidate, mut needs: Vec<Key>, desired: &mut Desired) {
    let (nic, table) = (desired.territory.nic, desired.territory.vrf_table);
    needs.push(Key::Link(nic));
    let announcement: HostObject = match exposure.path {
        Path::Direct { .. } | Path::Inside { .. } => Address { device: nic, address: exposure.prefix }.into(),
        // IPv6 refuses one of the node's own addresses as a next hop.
        Path::Subnet { via: IpAddr::V6(_) } => Route::new(table, exposure.prefix, nic, None).into(),
        Path::Subnet { via } => {
            needs.push(HostObject::from(Address { device: nic, address: via.into() }).key());
            Route::new(table, exposure.prefix, nic, Some(via)).into()
        }
    };
    desired.objects.add(announcement, &Subject::Prefix(exposure.prefix), &needs);
}
