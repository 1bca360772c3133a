//! How the kernel object that announces an address carries its [`Class`] to FRR's route map.
//!
//! An address, or a route that only announces, is on a dummy device of its class. A route that needs its own device, for
//! packets or for a next hop, has the class in its metric.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::vni_names::Device;
use crate::net::{Family, IfName};
use crate::rules::Class;
use crate::state::{HostObject, Key, Observed, Route, RouteSource};
use crate::vpn::Vni;

const DUMMY_PREFIX: &str = "bgp-set-";

/// Returns what the names of the classes' dummy devices start with, in a VNI's VRF or in `bgp_vrf`.
fn dummy_prefix(vni: Option<Vni>) -> String {
    vni.map_or(DUMMY_PREFIX.to_owned(), |vni| format!("{}-", Device::Announcer.of(vni)))
}

pub(super) fn dummy(vni: Option<Vni>, class: Class) -> IfName {
    // A VNI that has dummy devices has at most six digits, so the name fits.
    IfName::observed(&format!("{}{class}", dummy_prefix(vni))).unwrap_or_default()
}

/// Returns the VNI and class whose dummy device would have this name.
pub(super) fn of_dummy(device: IfName) -> Option<(Option<Vni>, Class)> {
    let (start, digits) = device.as_str().rsplit_once('-')?;
    let vni = match start.strip_prefix("lo-") {
        Some(vni) => Some(vni.parse().ok()?),
        None => device.as_str().starts_with(DUMMY_PREFIX).then_some(None)?,
    };
    let class = Class::numbered(digits.parse().ok()?)?;
    (dummy(vni, class) == device).then_some((vni, class))
}

/// Tells whether a device is `nic`, which is `bgp_nic`, or has the name of a class's dummy device beside it.
pub fn is_nic(device: IfName, nic: IfName) -> bool {
    device == nic || matches!(of_dummy(device), Some((None, _)))
}

/// Lists the devices that the host has under the names of classes.
pub(super) fn dummies_on(host: &Observed, vni: Option<Vni>) -> impl Iterator<Item = IfName> {
    let prefix = dummy_prefix(vni);
    let links = host.objects.starting_at(Key::Link(IfName::observed(&prefix).unwrap_or_default()));
    let names = links.map_while(HostObject::try_as_link_ref).map(|link| link.name);
    names.take_while(move |name| name.as_str().starts_with(&prefix))
}

/// Returns the route with the metric of this class, if there is one.
pub(super) fn classed(route: Route, class: Option<Class>) -> Route {
    let metric = class.map(|class| Route::class_metric(class, Family::of(route.to.addr())));
    Route { metric: metric.unwrap_or(route.metric), ..route }
}

/// A `redistribute` line, in a VNI's VRF or in `bgp_vrf`.
pub(super) type Line = (Option<Vni>, Family, RouteSource);

/// Says which classes can be used on this node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Classes {
    /// The lines that have options of the operator's, and that would not apply our route map.
    pub unserved: BTreeSet<Line>,
}

impl Classes {
    /// Returns the class that a prefix is announced in. One that cannot get its attributes is announced without.
    pub fn served(
        &self,
        class: Option<Class>,
        vni: Option<Vni>,
        to: IpNet,
        source: RouteSource,
    ) -> Option<Class> {
        class.filter(|_| !self.unserved.contains(&(vni, Family::of(to.addr()), source)))
    }
}
