//! Compares the two drivers, allowing for those differences in `docs/bgp.md` that random clouds can show.

use std::collections::BTreeSet;

use ipnet::IpNet;
use reconcilers::bgp::{Desired, Role};
use reconcilers::settings::{TenantAdvertisement, Tenants};

use super::{Cloud, HERE};

impl Cloud {
    /// Lists what only one driver announces, and should not.
    pub fn disagreements(&self, sb: &Desired, nb: &Desired, tenants: &Tenants) -> Vec<String> {
        let may_be_southbound_only = |prefix: &IpNet| {
            let origin = &sb.addresses[prefix].origin;
            match origin.role {
                Role::TenantHost | Role::TenantVip => tenants.advertisement == TenantAdvertisement::Subnet,
                Role::DistributedFloatingIp => {
                    self.find_port(&origin.name).is_some_and(|port| port.is_external)
                }
                _ => false,
            }
        };
        let may_be_northbound_only = |prefix: &IpNet| {
            let origin = &nb.addresses[prefix].origin;
            origin.role == Role::Vm
                && self.find_port(&origin.name).is_some_and(|it| it.migrating_to == Some(HERE))
        };
        let [by_sb, by_nb] = [sb, nb].map(|desired| BTreeSet::from_iter(desired.announced()));
        let describe =
            |driver, desired: &Desired, it| format!("only {driver}: {it}, {}", desired.addresses[it]);
        let southbound = by_sb.difference(&by_nb).filter(|prefix| !may_be_southbound_only(prefix));
        let northbound = by_nb.difference(&by_sb).filter(|prefix| !may_be_northbound_only(prefix));
        let southbound = southbound.map(|prefix| describe("Southbound", sb, prefix));
        southbound.chain(northbound.map(|prefix| describe("Northbound", nb, prefix))).collect()
    }
}
