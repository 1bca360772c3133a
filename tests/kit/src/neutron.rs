//! Builds Northbound rows as Neutron 29 writes them, for the models in `cloud` and `lb`.
//!
//! The keys and names are spelt out, and not taken from the code under test. A model adds the columns and
//! `external_ids` that its own tests need.

use std::fmt::Display;

use reconcilers::db::{Datum, Row};

pub fn map(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Datum {
    Datum::map(pairs.into_iter().map(|(key, value)| (key.as_ref().into(), value.as_ref().into())))
}

pub fn set(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Datum {
    Datum::set(texts.into_iter().map(|text| text.as_ref().into()))
}

fn named(name: impl Display) -> Row {
    Row::default().with("name", &*name.to_string())
}

/// Returns the name of the switch or router that stands for a network, segment or router of Neutron's.
pub fn row_name(id: impl Display) -> String {
    format!("neutron-{id}")
}

/// Returns the name of the `Logical_Router_Port` that stands for a port of Neutron's.
pub fn router_port_name(port: impl Display) -> String {
    format!("lrp-{port}")
}

/// Returns the device owner of a router's port.
pub fn router_port_owner(is_gateway: bool) -> &'static str {
    if is_gateway { "network:router_gateway" } else { "network:router_interface" }
}

/// The device owner of a VIP port that Octavia's provider has made.
pub const VIP_OWNER: &str = "ovn-lb:vip";

/// Returns the name of a load balancer's VIP port. Number 0 is the VIP, and the others are additional ones.
pub fn vip_port_name(balancer: impl Display, number: usize) -> String {
    match number {
        0 => format!("ovn-lb-vip-{balancer}"),
        _ => format!("ovn-lb-vip-additional-{number}-{balancer}"),
    }
}

/// Builds a `Logical_Switch` or a `Logical_Router`, without ports.
pub fn datapath(id: impl Display, external_ids: Datum) -> Row {
    named(row_name(id)).with("external_ids", external_ids)
}

/// Builds the `Logical_Switch_Port` that joins a switch to a physical network.
pub fn localnet_port(segment: impl Display, physnet: &str, tag: Option<u16>) -> Row {
    named(format!("provnet-{segment}"))
        .with("type", "localnet")
        .with("addresses", "unknown")
        .with("tag", tag.map_or(Datum::Empty, |tag| i64::from(tag).into()))
        .with("options", map([("network_name", physnet)]))
}

/// Builds the `Logical_Switch_Port` of a VM or a VIP. `addresses` has the form `MAC IP...`.
pub fn switch_port(port: impl Display, addresses: &str, external_ids: Datum) -> Row {
    named(port).with("addresses", addresses).with("external_ids", external_ids)
}

/// Builds the `Logical_Switch_Port` that is the switch's end of a router's port, without `external_ids`.
pub fn router_peer(port: impl Display, is_gateway: bool) -> Row {
    let peer = router_port_name(&port);
    let mut options = vec![("router-port", &*peer)];
    if is_gateway {
        options.extend([("nat-addresses", "router"), ("exclude-lb-vips-from-garp", "true")]);
    }
    named(port)
        .with("type", "router")
        .with("addresses", "router")
        .with("up", true)
        .with("options", map(options))
}

/// Builds the `Logical_Router_Port` of a port on a network. `more_ids` go into its `external_ids`.
pub fn router_port(
    port: impl Display,
    network: impl Display,
    cidrs: &[String],
    more_ids: &[(&str, &str)],
) -> Row {
    let switch = row_name(network);
    let external_ids = [("neutron:network_name", &*switch)].into_iter().chain(more_ids.iter().copied());
    named(router_port_name(port)).with("networks", set(cidrs)).with("external_ids", map(external_ids))
}

/// Builds the `NAT` row that hides a router's networks behind its gateway's address.
pub fn snat(gateway: impl Display) -> Row {
    Row::default()
        .with("type", "snat")
        .with("external_ip", &*gateway.to_string())
        .with("logical_ip", "0.0.0.0/0")
}

/// Builds the `NAT` row of a floating IP. It has a MAC only if it is distributed.
pub fn floating_ip(
    address: &str,
    fixed: &str,
    port: impl Display,
    mac: Option<&str>,
    external_ids: Datum,
) -> Row {
    Row::default()
        .with("type", "dnat_and_snat")
        .with("external_ip", address)
        .with("logical_ip", fixed)
        .with("logical_port", &*port.to_string())
        .with("external_mac", set(mac))
        .with("external_ids", external_ids)
}
