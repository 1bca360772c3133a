//! Decides which objects of the underlay are ours.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::order::order;
use crate::bgp::classes::is_nic;
use crate::bgp::desired::{Desired, ManagedDevices};
use crate::bgp::markers::is_marker;
use crate::bgp::methods::method::{Edges, Rules, announced_on_nic, in_other_use, ours_if};
use crate::bgp::node::Node;
use crate::net::{IfName, is_host, is_ipv6_link_local};
use crate::plan::{Action, Object, Owner};
use crate::snapshot::Ovn;
use crate::state::{
    Address, Backend, Flow, HostObject, Key, Link, LinkKind, NdpProxy, Neighbour, Route, RouteSource, Rule,
    Statement,
};

pub(crate) struct UnderlayRules<'a> {
    pub node: Node<'a>,
    pub desired: &'a Desired,
    devices: &'a ManagedDevices,
    /// Finds the routes on other devices than a proxy's own that can show the proxy to be ours. It is set by a method
    /// that has its NDP proxies on the provider bridges, but its routes elsewhere.
    pub is_proxy_witness: fn(&Route) -> bool,
    /// The network addresses of known IPv6 provider subnets.
    provider_networks: OnceCell<BTreeSet<IpAddr>>,
    /// The network address of each /64 with a routed host, and the route's device unless it vouches for any.
    routed_networks: OnceCell<BTreeSet<(IpAddr, Option<IfName>)>>,
    /// The VLAN devices that have something of the operator's on them.
    used_vlans: OnceCell<BTreeSet<IfName>>,
}

impl Rules for UnderlayRules<'_> {
    fn owner(&self, object: &HostObject) -> Owner {
        let is_on_bridge = |device| self.devices.bridge_of(device).is_some();
        match object {
            HostObject::Link(link) => self.link(link),
            HostObject::Address(address) => self.address(address),
            HostObject::Rule(rule) => self.rule(rule),
            HostObject::Route(route) => self.route(route),
            HostObject::Neighbour(neighbour) if is_on_bridge(neighbour.device) => self.neighbour(neighbour),
            HostObject::NdpProxy(proxy) if is_on_bridge(proxy.device) => self.proxy(proxy),
            HostObject::Neighbour(_) | HostObject::NdpProxy(_) => Owner::Foreign,
            HostObject::Flow(flow) if !self.devices.bridges.contains(&flow.key.bridge) => Owner::Foreign,
            HostObject::Flow(flow) => ours_if(flow.cookie == Flow::COOKIE, Owner::Foreign),
            HostObject::Statement(statement) => self.statement(statement),
            HostObject::Sysctl(_) => Owner::Shared,
            HostObject::TableName(_)
            | HostObject::BridgePort(_)
            | HostObject::OvsPort(_)
            | HostObject::LocalRow(_) => Owner::Foreign,
        }
    }

    fn announces(&self, object: &HostObject) -> Option<IpNet> {
        announced_on_nic(object, self.node.settings)
    }

    fn order(&self, actions: &[Action<HostObject>]) -> Edges {
        order(actions, |object| self.announces(object))
    }
}

impl<'a> UnderlayRules<'a> {
    pub fn for_node(node: &Node<'a>, desired: &'a Desired) -> Self {
        let (provider_networks, routed_networks, used_vlans) = Default::default();
        let (node, devices) = (*node, &desired.devices);
        Self {
            node,
            desired,
            devices,
            is_proxy_witness: |_| false,
            provider_networks,
            routed_networks,
            used_vlans,
        }
    }

    /// Tells whether `bgp_nic` is safe to treat as ours. A mistyped name must not cost an uplink its addresses.
    fn has_nic(&self) -> bool {
        let free_dummy = |nic: &Link| nic.device == LinkKind::Dummy && nic.master.is_none();
        self.node.nic_is_in_vrf() || self.node.host.link(self.node.settings.nic).is_some_and(free_dummy)
    }

    /// Tells the same of any device, which may also be the dummy device of a class.
    fn is_our_nic(&self, device: IfName) -> bool {
        let Node { settings, host, .. } = self.node;
        let is_marked = || host.link(device).is_some_and(|it| it.device == LinkKind::Dummy && it.is_marked());
        if device == settings.nic { self.has_nic() } else { is_nic(device, settings.nic) && is_marked() }
    }

    fn link(&self, link: &Link) -> Owner {
        let is_desired = self.desired.objects.get(&Key::Link(link.name)).is_some();
        match self.devices.vlans.get(&link.name) {
            _ if link.name == self.node.settings.nic && !self.has_nic() => Owner::Foreign,
            _ if is_desired => Owner::Shared,
            Some((_, tag))
                if self.node.host.addresses_on(link.name).any(|address| is_marker(address, Some(*tag))) =>
            {
                ours_if(!self.is_in_foreign_use(link), in_other_use(&self.node, link.name))
            }
            _ => Owner::Foreign,
        }
    }

    /// Tells whether removing a VLAN device would take something of the operator's with it.
    fn is_in_foreign_use(&self, link: &Link) -> bool {
        let used_by = |object: &HostObject| {
            let device = object.try_as_link_ref().map_or(object.device(), Link::vlan_parent)?;
            let (_, tag) = self.devices.vlans.get(&device)?;
            let is_operators = match object {
                HostObject::Link(_) => true,
                HostObject::Address(Address { address, .. }) => {
                    !is_marker(*address, Some(*tag)) && !is_ipv6_link_local(*address)
                }
                _ => !matches!(self.owner(object), Owner::Ours | Owner::Shared),
            };
            is_operators.then_some(device)
        };
        let used = || self.node.host.objects.iter().filter_map(used_by).collect();
        link.master.is_some()
            || self.node.host.dependent_on(link.name).is_some()
            || self.used_vlans.get_or_init(used).contains(&link.name)
    }

    fn address(&self, &Address { device, address }: &Address) -> Owner {
        if is_nic(device, self.node.settings.nic) {
            let is_announcement = is_host(address) && !is_ipv6_link_local(address);
            return ours_if(is_announcement && self.is_our_nic(device), Owner::Foreign);
        }
        let tag = self.devices.vlans.get(&device).map(|(_, tag)| *tag);
        if self.devices.bridge_of(device).is_none() || !is_marker(address, tag) {
            return Owner::Foreign;
        }
        if self.desired.objects.get(&Key::Link(device)).is_some() {
            return Owner::Ours;
        }
        // The markers of a VLAN device go with it. Those of a bridge that is no longer mapped are the proof
        // that its flows are ours, and with a device's last IPv4 address the kernel drops all its routes.
        let has_other_ipv4 =
            || self.node.host.addresses_on(device).any(|a| a.addr().is_ipv4() && !is_marker(a, None));
        let flows_known = self.node.host.why_unreadable(Backend::Flows(device)).is_none();
        ours_if(tag.is_none() && flows_known && (address.addr().is_ipv6() || has_other_ipv4()), Owner::Shared)
    }

    fn rule(&self, rule: &Rule) -> Owner {
        // Its protocol shows whose it is, whatever has become of its table.
        if rule.whole_table && rule.is_plain() {
            return Owner::Ours;
        }
        if !self.devices.tables.ours.contains_key(&rule.table) {
            return Owner::Foreign;
        }
        if !rule.is_plain() {
            return Owner::ForeignReported("it points at a provider bridge's table".into());
        }
        // The kernel deletes the first rule that has the given selectors, whatever others it has.
        let twins = self.node.host.objects.get(&HostObject::Rule(*rule).key());
        let shadowed = twins.iter().any(|twin| matches!(twin, HostObject::Rule(twin) if twin.special));
        let remark = "removing it could hit the operator's rule for the same address";
        ours_if(!shadowed, Owner::ForeignReported(remark.into()))
    }

    fn route(&self, route: &Route) -> Owner {
        // Of the main table, only routes that are made like our announcements are observed.
        if route.table == self.devices.vrf_table || route.table == Route::MAIN_TABLE {
            let is_announcement = route.is_made_for_a_vrf() || route.is_announcing();
            return ours_if(
                is_announcement && route.device.is_some_and(|it| self.is_our_nic(it)),
                Owner::Foreign,
            );
        }
        let Some(bridge) = self.devices.tables.ours.get(&route.table) else { return Owner::Foreign };
        let foreign = Owner::ForeignReported("it is in a provider bridge's table".into());
        ours_if(self.devices.is_plain_through(route, *bridge), foreign)
    }

    /// Decides whose a neighbour entry on one of our bridges is.
    fn neighbour(&self, neighbour: &Neighbour) -> Owner {
        let to = IpNet::from(neighbour.ip);
        let wired = |key: Key| {
            self.desired.objects.get(&key).is_some()
                || self.node.host.objects.get(&key).iter().any(|o| self.owner(o) == Owner::Ours)
        };
        let is_wired = self.devices.tables.ours.keys().any(|&table| {
            wired(Key::Route { table, to, metric: Route::usual_metric(to) })
                || wired(HostObject::from(Rule::new(to, table)).key())
        });
        ours_if(is_wired, Owner::ForeignReported("no exposed address has or had this entry".into()))
    }

    /// Decides whose an NDP proxy on one of our bridges is. Ours are for the network address of a provider subnet.
    /// Once a subnet's last port has left the node, OVN no longer tells of it, but for a /64 that port's route does.
    fn proxy(&self, proxy: &NdpProxy) -> Owner {
        let is_routed = |device| self.routed_networks().contains(&(proxy.ip, device));
        // The search goes through every route, so it is skipped for a host's address, which an operator's proxy
        // usually has.
        let is_ours = self.provider_networks().contains(&proxy.ip)
            || network_of(proxy.ip) == Some(proxy.ip) && (is_routed(Some(proxy.device)) || is_routed(None));
        ours_if(is_ours, Owner::ForeignReported("it is not for a provider subnet".into()))
    }

    fn routed_networks(&self) -> &BTreeSet<(IpAddr, Option<IfName>)> {
        self.routed_networks.get_or_init(|| {
            let desired = self.desired.objects.objects().filter_map(HostObject::try_as_route_ref);
            let observed = self.node.host.objects.iter().filter_map(HostObject::try_as_route_ref);
            let observed = observed.filter(|it| self.route(it) == Owner::Ours || (self.is_proxy_witness)(it));
            let witness = |route: &Route| {
                let network =
                    network_of(route.to.addr()).filter(|it| is_host(route.to) && *it != route.to.addr())?;
                Some((network, if (self.is_proxy_witness)(route) { None } else { Some(route.device?) }))
            };
            desired.chain(observed).filter_map(witness).collect()
        })
    }

    fn provider_networks(&self) -> &BTreeSet<IpAddr> {
        self.provider_networks.get_or_init(|| {
            let mut subnets = Vec::new();
            for provider in &self.devices.providers.all {
                match &self.node.snapshot.ovn {
                    Ovn::Southbound(view) => subnets.extend(view.rows.gateway_subnets(provider.switch)),
                    Ovn::Northbound(view) => subnets.extend(view.rows.router_subnets(&provider.localnet)),
                }
            }
            subnets.iter().filter(|subnet| !is_host(**subnet)).map(IpNet::network).collect()
        })
    }

    fn statement(&self, statement: &Statement) -> Owner {
        let in_our_vrf = |vrf: Option<IfName>| vrf == Some(self.node.settings.vrf);
        match statement {
            Statement::Redistribute { instance, source: RouteSource::Kernel, options, .. } => {
                ours_if(in_our_vrf(instance.vrf) && !options.customised, Owner::Foreign)
            }
            Statement::Redistribute { instance, options, .. }
                if in_our_vrf(instance.vrf) && !options.customised =>
            {
                Owner::Shared
            }
            _ if statement.is_policy() => Owner::Ours,
            Statement::RouterId { instance, .. } if in_our_vrf(instance.vrf) => Owner::Shared,
            _ => Owner::Foreign,
        }
    }
}

/// Returns the network address of an IPv6 address's /64.
fn network_of(ip: IpAddr) -> Option<IpAddr> {
    IpNet::new(ip, 64).ok().map(|subnet| subnet.network())
}
