//! Keeps a port from taking a floating IP of another network. A tenant network of type VLAN has a localnet port,
//! so its ports are announced like a provider's, from a range that the tenant has chosen.

use uuid::Uuid;

use super::Purpose;
use crate::bgp::select::exposure::Providers;
use crate::bgp::select::reason::Exclusion;
use crate::snapshot::nb::Switch;
use crate::snapshot::{Northbound, PortDetails, Southbound};

const TAKEN: Exclusion = Exclusion::AddressInUse(Purpose::FloatingIp);

/// Refuses a port of a provider switch that has the floating IP of another provider switch.
pub(crate) fn taken_in_southbound(
    db: &Southbound,
    providers: &Providers,
    switch: Uuid,
    port: &PortDetails,
) -> Option<Exclusion> {
    providers.of(switch)?;
    let mut owners =
        port.ips().flat_map(|ip| db.gateways_with_floating_ip(ip)).map(|gateway| gateway.datapath);
    owners.any(|owner| owner != switch && providers.has_localnet(owner)).then_some(TAKEN)
}

/// Does the same for the Northbound driver, under which networks of different VNIs may share addresses.
pub(crate) fn taken_in_northbound(
    db: &Northbound,
    providers: &Providers,
    switch: &Switch,
    port: &PortDetails,
) -> Option<Exclusion> {
    providers.of(switch.uuid)?;
    let vni = |switch: &Switch| Some(switch.annotation.as_deref()?.as_ref().ok()?.vni);
    let is_rival = |owner: &Switch| {
        owner.uuid != switch.uuid && providers.has_localnet(owner.uuid) && vni(owner) == vni(switch)
    };
    let nats = port.ips().filter(|ip| ip.is_ipv4()).filter_map(|ip| db.floating_ip(ip));
    let served = nats.filter_map(|nat| Some((db.router_of(nat).filter(|router| router.enabled)?, nat)));
    let mut gateways = served.flat_map(|(router, nat)| db.gateways_serving(router, nat));
    gateways.any(|gateway| is_rival(gateway.switch)).then_some(TAKEN)
}
