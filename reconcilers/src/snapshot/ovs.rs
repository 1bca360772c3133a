//! The node's own Open vSwitch database: identity, bridge mappings, bridges and ports.

use std::net::IpAddr;
use std::sync::Arc;

use uuid::Uuid;

use super::port::{items, name};
use crate::db::{Index, Layout, Replica, Row, Rows, table};
use crate::net::{IfName, Mac};
use crate::neutron::LOCALNET_PREFIX;

/// The setting that maps physical networks to bridges.
pub(crate) const BRIDGE_MAPPINGS: &str = "ovn-bridge-mappings";

const LAYOUT: Layout = Layout {
    database: "Open_vSwitch",
    global: "Open_vSwitch",
    tables: &[
        table!("Open_vSwitch" =>
            "external_ids"["system-id", "hostname*", "ovn-bridge*", "ovn-encap-ip*", "ovn-remote*",
            "ovn-nb-remote*", "dynamic-routing-port-mapping*", "neutron-bgp-peer-bridges"]
        ),
        table!("Bridge" => "name", "ports"),
        table!("Port" => "name", "external_ids"["ovn-chassis-id"]),
        table!("Interface" =>
            "name", "ofport", "mac_in_use", "options"["remote_ip"], "bfd"["enable"],
            "bfd_status"["state", "flap_count"],
            "external_ids"["iface-id", "ovn-installed"]
        ),
    ],
};

#[derive(Clone, Debug, PartialEq)]
struct Bridge {
    name: Arc<str>,
    ports: im::OrdSet<Uuid>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub name: Arc<str>,
    /// The OpenFlow port number. There is none until ovs-vswitchd has made the port, or if it could not.
    pub ofport: Option<u32>,
    pub mac: Option<Mac>,
    /// The logical port that is plugged in here, whether or not ovn-controller serves it.
    plugged: Option<Arc<str>>,
    /// The same port, once ovn-controller has installed its flows.
    installed: Option<Arc<str>>,
    /// The far end, if the interface is a tunnel.
    remote_ip: Option<IpAddr>,
    bfd: Option<Session>,
}

/// The state of one tunnel's BFD session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Session {
    /// It has never been up.
    Starting,
    Up,
    Failed,
}

/// What the BFD sessions of the node's tunnels say. OVN runs them only towards and between the chassis of a gateway
/// that has a standby.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TunnelBfd {
    NoSession,
    SomeUp,
    /// None is up, and none has been yet.
    AllStarting,
    AllDown,
}

/// One item of `ovn-bridge-mappings`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// Its position in the list, from 1. Items that are skipped count too.
    pub position: u8,
    pub physnet: Arc<str>,
    pub bridge: IfName,
}

impl Mapping {
    /// Returns the valid items of the setting `key`, and a warning about each of the others.
    pub(crate) fn parse_list(key: &str, list: Option<&Arc<str>>) -> (Vec<Self>, Vec<String>) {
        let (mut mappings, mut warnings) = (Vec::new(), Vec::new());
        let items = list.map_or("", |text| text).split(',').map(str::trim);
        for (position, item) in (1..=u8::MAX).zip(items).filter(|(_, item)| !item.is_empty()) {
            let parsed = item.split_once(':').and_then(|(physnet, bridge)| {
                Some(Self { position, physnet: physnet.into(), bridge: bridge.parse().ok()? })
            });
            match parsed {
                Some(mapping) => mappings.push(mapping),
                None => warnings.push(format!("{key}: {item:?} is skipped; write it as PHYSNET:BRIDGE")),
            }
        }
        (mappings, warnings)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ovs {
    root: Rows<Row>,
    bridges: Rows<Bridge>,
    ports: Rows<Arc<str>>,
    /// The ports that are named as ovn-controller names its patch ports, by their localnet port.
    patch_ports: Index<Arc<str>>,
    interfaces: Rows<Interface>,
    interfaces_by_name: Index<Arc<str>>,
    /// The far ends of the tunnels. They stay known while OVN is out of reach.
    pub(crate) tunnels_by_remote: Index<IpAddr>,
    /// The chassis at the far end of each tunnel's port.
    tunnel_ports: Rows<Arc<str>>,
    tunnels_by_chassis: Index<Arc<str>>,
    tunnels_by_bfd: Index<Session>,
    /// The interfaces that have a device, by their logical port.
    pub(crate) plugged: Index<Arc<str>>,
    installed: Index<()>,
    localnet_patches: Index<()>,
    /// The name in ovn-controller's file `system-id-override`.
    chassis_override: Option<Arc<str>>,
}

impl Replica for Ovs {
    const LAYOUT: &'static Layout = &LAYOUT;

    fn set(&mut self, table: &str, uuid: Uuid, row: Option<&Row>) {
        match table {
            "Open_vSwitch" => drop(self.root.set(uuid, row.cloned())),
            "Bridge" => {
                let bridge = row.map(|row| Bridge { name: name(row, "name"), ports: row.uuids("ports") });
                self.bridges.set(uuid, bridge);
            }
            "Port" => {
                let swap = self.ports.set(uuid, row.map(|row| name(row, "name")));
                swap.index(&mut self.patch_ports, |name| {
                    let rest = name.strip_prefix("patch-").unwrap_or_default();
                    // The localnet port's own name may have the separator in it.
                    let ends = rest.match_indices('-').filter(|(at, _)| rest[*at..].starts_with("-to-"));
                    ends.map(|(at, _)| rest[..at].into())
                });
                // ovn-controller writes `CHASSIS@ADDRESS`.
                let id = row.and_then(|row| row.external_id("ovn-chassis-id"));
                let chassis = id.map(|id| id.split_once('@').map_or(&**id, |(name, _)| name).into());
                self.tunnel_ports.set(uuid, chassis).index(&mut self.tunnels_by_chassis, |it| [it.clone()]);
            }
            "Interface" => {
                let swap = self.interfaces.set(uuid, row.map(Interface::parse));
                swap.index(&mut self.interfaces_by_name, |interface| [interface.name.clone()]);
                swap.index(&mut self.tunnels_by_remote, |interface| interface.remote_ip);
                swap.index(&mut self.tunnels_by_bfd, |interface| interface.bfd);
                swap.index(&mut self.plugged, |it| it.ofport.and(it.plugged.clone()));
                swap.index(&mut self.installed, |it| it.ofport.and(it.installed.as_ref()).map(drop));
                swap.index(&mut self.localnet_patches, |interface| interface.patched_localnet().map(drop));
            }
            _ => {}
        }
    }
}

impl Interface {
    fn parse(row: &Row) -> Self {
        let is = |column, key, value: &str| row.entry(column, key).is_some_and(|it| **it == *value);
        let is_installed = is("external_ids", "ovn-installed", "true");
        Self {
            name: name(row, "name"),
            ofport: row.integer("ofport").and_then(|n| u32::try_from(n).ok()).filter(|&n| n > 0),
            mac: row.text("mac_in_use").and_then(|mac| mac.parse().ok()),
            plugged: row.external_id("iface-id").cloned(),
            installed: row.external_id("iface-id").filter(|_| is_installed).cloned(),
            remote_ip: row.entry("options", "remote_ip").and_then(|ip| ip.parse().ok()),
            bfd: is("bfd", "enable", "true").then(|| match row.entry("bfd_status", "flap_count") {
                _ if is("bfd_status", "state", "up") => Session::Up,
                Some(flaps) if **flaps != *"0" => Session::Failed,
                _ => Session::Starting,
            }),
        }
    }

    /// Returns the localnet port and the integration bridge, if this is the patch port of a provider network.
    fn patched_localnet(&self) -> Option<(&str, IfName)> {
        let rest = self.name.strip_prefix("patch-").filter(|rest| rest.starts_with(LOCALNET_PREFIX))?;
        let (localnet, bridge) = rest.split_once("-to-")?;
        Some((localnet, bridge.parse().ok()?))
    }
}

impl Ovs {
    /// Names the chassis as ovn-controller does when it has a file `system-id-override`.
    pub fn with_chassis_override(self, name: Option<Arc<str>>) -> Self {
        Self { chassis_override: name, ..self }
    }

    pub fn chassis(&self) -> Option<&Arc<str>> {
        self.chassis_override.as_ref().or_else(|| self.root.iter().next()?.external_id("system-id"))
    }

    /// Reads a key of the root row's `external_ids` as ovn-controller does: `KEY-CHASSIS` wins, even if it is empty.
    pub fn setting(&self, key: &str) -> Option<&Arc<str>> {
        let (root, chassis) = (self.root.iter().next()?, self.chassis().map(|name| &**name));
        let is_own = |name: &str| {
            chassis.is_some() && name.strip_prefix(key).and_then(|rest| rest.strip_prefix('-')) == chassis
        };
        match root.entries("external_ids").find(|(name, _)| is_own(name)) {
            Some((_, value)) => Some(value).filter(|value| !value.is_empty()),
            None => root.external_id(key),
        }
    }

    /// Lists the hosts of the OVN servers that the settings name, each as a name or an address.
    pub fn ovn_hosts(&self) -> impl Iterator<Item = &str> {
        let remotes = items(self.setting("ovn-remote")).chain(items(self.setting("ovn-nb-remote")));
        let endpoints =
            remotes.filter_map(|remote| remote.strip_prefix("tcp:").or(remote.strip_prefix("ssl:")));
        endpoints.map(|endpoint| {
            let with_port = endpoint.rsplit_once(':').filter(|_| !endpoint.ends_with(']'));
            with_port.map_or(endpoint, |(host, _)| host).trim_matches(['[', ']'])
        })
    }

    /// Lists this chassis's own tunnel endpoints.
    pub(crate) fn encap_ips(&self) -> impl Iterator<Item = IpAddr> {
        items(self.setting("ovn-encap-ip")).flat_map(str::parse)
    }

    /// Parses the list of bridge mappings at `key`, as [`Mapping::parse_list`] does.
    pub fn mappings(&self, key: &str) -> (Vec<Mapping>, Vec<String>) {
        Mapping::parse_list(key, self.setting(key))
    }

    /// Tells whether every [`Self::setting`] is the same in both.
    pub(crate) fn has_settings_of(&self, other: &Self) -> bool {
        (&self.root, &self.chassis_override) == (&other.root, &other.chassis_override)
    }

    /// Returns the name that ovn-controller uses for its integration bridge, whether or not that exists.
    pub fn integration_bridge(&self) -> &str {
        self.setting("ovn-bridge").map_or("br-int", |name| name)
    }

    pub fn has_bridge(&self, name: &str) -> bool {
        self.bridges.iter().any(|bridge| *bridge.name == *name)
    }

    pub fn bridge_names(&self) -> impl Iterator<Item = IfName> {
        self.bridges.iter().filter_map(|bridge| bridge.name.parse().ok())
    }

    pub fn interface(&self, name: &str) -> Option<&Interface> {
        self.interfaces.find(&self.interfaces_by_name, name.into()).next()
    }

    pub fn port_names(&self, bridge: IfName) -> impl Iterator<Item = &Arc<str>> {
        let ports = self.bridges.iter().filter(move |b| *b.name == *bridge.as_str()).flat_map(|b| &b.ports);
        ports.filter_map(|port| self.ports.get(*port))
    }

    /// Returns the number of the patch port that ovn-controller makes on a bridge for a localnet port.
    pub fn patch_port(&self, bridge: IfName, localnet: &str) -> Option<u32> {
        let is_on_bridge = |port: &Uuid| {
            self.bridges.iter().any(|it| *it.name == *bridge.as_str() && it.ports.contains(port))
        };
        let mut names = self.ports.pick(self.patch_ports.get(localnet.into()).filter(is_on_bridge));
        names.find_map(|name| self.interface(name)?.ofport)
    }

    /// Lists the localnet ports that ovn-controller has made a patch port for, each with its integration bridge.
    pub(crate) fn patched_localnets(&self) -> impl Iterator<Item = (&str, IfName)> {
        self.interfaces.find(&self.localnet_patches, ()).filter_map(Interface::patched_localnet)
    }

    /// Tells whether a logical port has an interface here, with a device behind it.
    pub fn is_plugged(&self, port: &Arc<str>) -> bool {
        self.plugged.get(port.clone()).next().is_some()
    }

    /// Lists the logical ports for which [`Self::is_plugged`] is true.
    pub fn plugged_ports(&self) -> impl Iterator<Item = &Arc<str>> {
        self.plugged.entries_from("".into()).map(|(port, _)| port)
    }

    pub fn tunnel_bfd(&self) -> TunnelBfd {
        let any = |state| self.tunnels_by_bfd.get(state).next().is_some();
        match [Session::Up, Session::Failed, Session::Starting].map(any) {
            [true, ..] => TunnelBfd::SomeUp,
            [_, true, _] => TunnelBfd::AllDown,
            [.., true] => TunnelBfd::AllStarting,
            _ => TunnelBfd::NoSession,
        }
    }

    /// Tells whether ovn-controller has a tunnel to this chassis, as it does while that one is registered.
    pub fn has_tunnel_to(&self, chassis: &Arc<str>) -> bool {
        self.tunnels_by_chassis.get(chassis.clone()).next().is_some()
    }

    /// Lists the chassis for which [`Self::has_tunnel_to`] is true.
    pub fn tunnel_peers(&self) -> impl Iterator<Item = &Arc<str>> {
        self.tunnel_ports.iter()
    }

    /// Tells whether a tunnel to this chassis has a BFD session that is up.
    pub(crate) fn has_bfd_with(&self, chassis: &Arc<str>) -> bool {
        let mut tunnels = self.ports.pick(self.tunnels_by_chassis.get(chassis.clone()));
        tunnels.any(|name| self.interface(name).is_some_and(|it| it.bfd == Some(Session::Up)))
    }

    /// Tells whether ovn-controller has any tunnel. It removes them all when it is stopped cleanly.
    pub fn has_tunnels(&self) -> bool {
        self.tunnel_ports.iter().next().is_some()
    }

    /// Lists the logical ports that are plugged in, and that ovn-controller serves.
    pub(crate) fn served_ports(&self) -> impl Iterator<Item = &Arc<str>> {
        self.interfaces.find(&self.installed, ()).filter_map(|it| it.installed.as_ref())
    }

    /// Does what [`Self::served_ports`] does for one integration bridge. This walks through all its ports.
    pub(crate) fn served_ports_of(&self, bridge: IfName) -> impl Iterator<Item = &Arc<str>> {
        self.interfaces_of(bridge).filter_map(|it| it.ofport.and(it.installed.as_ref()))
    }

    /// Lists the interfaces of a bridge's ports, except those of bonds.
    pub(crate) fn interfaces_of(&self, bridge: IfName) -> impl Iterator<Item = &Interface> {
        self.port_names(bridge).filter_map(|name| self.interface(name))
    }
}
