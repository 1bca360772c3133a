//! What every method provides.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::layout::{Demand, Layout};
use crate::bgp::classes::is_nic;
use crate::bgp::desired::{AddressKey, Desired, ManagedDevices};
use crate::bgp::markers::NIC_LINK_LOCAL;
use crate::bgp::node::Node;
use crate::bgp::profile::Profile;
use crate::bgp::select::routers::Choice;
use crate::bgp::select::{Reader, Selection};
use crate::net::IfName;
pub(crate) use crate::plan::Edges;
use crate::plan::{Action, Owner, Subject};
use crate::settings::Settings;
use crate::state::{Backend, Flow, HostObject, Key};

/// Reads every row, or with the cache only those that have changed.
pub(crate) type RunReader<'a> = &'a mut dyn FnMut(&mut dyn Reader) -> Selection;

/// One way of getting packets to the announced addresses.
pub(crate) trait Method {
    fn profile(&self, settings: &Settings) -> Profile;

    /// Hands the method's reader to `run`, and returns what that has found. Returns `None` if nothing can be read yet.
    /// A method for annotated routers keeps in `choice` which of them it serves.
    fn read(
        &self,
        node: &Node,
        desired: &mut Desired,
        choice: &mut Choice,
        run: RunReader,
    ) -> Option<Selection>;

    /// Adds the base to `desired`: all objects but those of single addresses. It costs only what the node's networks
    /// do. `found` is what was read besides the addresses, and takes further problems.
    fn lay_out(&self, node: &Node, found: &mut Selection, demand: Demand, desired: &mut Desired) -> Layout;

    /// Returns the bridges on which this method has flows, or may have left some.
    fn flow_bridges(&self, node: &Node) -> BTreeSet<IfName>;

    /// Returns the rules by which one plan treats the objects that the node has.
    fn rules<'a>(&self, node: &Node<'a>, desired: &'a Desired) -> Box<dyn Rules + 'a>;

    /// Finds the bridges, VLAN devices and tables on which a cleanup looks for objects of ours. By default, those are
    /// the ones that still have our markers.
    fn survey_remains(&self, node: &Node, devices: &mut ManagedDevices) {
        devices.survey_remains(&Node { mappings: &[], ..*node });
    }

    /// Tells whether a cleanup removes `bgp_vrf`, `bgp_nic`, FRR's leak and the names of tables.
    fn clears_underlay(&self) -> bool {
        true
    }

    /// Returns the address that an object makes FRR announce, if it is an announcement.
    fn announces(&self, object: &HostObject, settings: &Settings) -> Option<AddressKey> {
        Some((announced_on_nic(object, settings)?, None))
    }

    /// Tells whether a desired object is an announcement that may be removed and added again, for FRR to notice it.
    /// `is_relied_on` says that an announcement which works needs the object.
    fn can_repeat(&self, object: &HostObject, settings: &Settings, is_relied_on: bool) -> bool {
        is_address_or_route_on(object, |device| is_nic(device, settings.nic)) && !is_relied_on
    }
}

/// Returns the prefix of an address or a route on `bgp_nic`, or on the dummy device of a class.
pub(super) fn announced_on_nic(object: &HostObject, settings: &Settings) -> Option<IpNet> {
    match object {
        _ if !is_address_or_route_on(object, |device| is_nic(device, settings.nic)) => None,
        HostObject::Address(address) => Some(address.address).filter(|it| *it != NIC_LINK_LOCAL),
        HostObject::Route(route) => Some(route.to),
        _ => None,
    }
}

pub(super) fn is_address_or_route_on(object: &HostObject, is_device: impl Fn(IfName) -> bool) -> bool {
    let can_announce = match object {
        HostObject::Route(route) => !route.is_unannounced(),
        other => matches!(other, HostObject::Address(_)),
    };
    can_announce && object.device().is_some_and(is_device)
}

/// Says which observed objects are a method's own, and in which order they go.
///
/// ovn-bgp-agent marks almost nothing, and its objects must be taken over as they are, so ownership rests on
/// shape and place. In doubt an object is foreign: leaking ours is better than deleting another's.
pub(crate) trait Rules {
    fn owner(&self, object: &HostObject) -> Owner;

    /// Returns the prefix that an object makes FRR announce, if it is an announcement.
    fn announces(&self, object: &HostObject) -> Option<IpNet>;

    /// Returns the order that the needs of the desired objects do not give, above all that of removals.
    fn order(&self, actions: &[Action<HostObject>]) -> Edges;

    /// Returns the heading of an object that only this method makes.
    fn subject(&self, _object: &HostObject) -> Option<Subject> {
        None
    }

    /// Tells whether an update restores what any desired state would ask for, and so is safe while OVN is in doubt.
    /// The content of a route, a neighbour or a port comes from OVN's rows, which may be out of date.
    fn is_repair(&self, _observed: &HostObject, desired: &HostObject) -> bool {
        !matches!(desired, HostObject::Route(_) | HostObject::Neighbour(_) | HostObject::OvsPort(_))
    }

    /// Returns another backend than the key's own that must be readable before the key is written.
    fn required_backend(&self, _key: &Key) -> Option<Backend> {
        None
    }

    /// Returns the destination whose packets a flow steers to OVN, if this method steers with flows.
    fn steered_by(&self, _flow: &Flow) -> Option<IpNet> {
        None
    }

    /// Tells whether this method's subnet routes without a next hop lead to provider subnets, and not to tenants'.
    fn routes_provider_subnets(&self) -> bool {
        false
    }
}

pub(super) fn ours_if(condition: bool, otherwise: Owner) -> Owner {
    if condition { Owner::Ours } else { otherwise }
}

/// Returns the owner of a device that no network needs, but whose removal would take more with it.
pub(super) fn in_other_use(node: &Node, device: IfName) -> Owner {
    let dependent = node.host.dependent_on(device);
    let cause = dependent.map(|it| format!(": {it} would go with it")).unwrap_or_default();
    Owner::ForeignReported(format!("no network needs it, but it is in other use{cause}").into())
}
