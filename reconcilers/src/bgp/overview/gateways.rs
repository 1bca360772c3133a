//! The gateways of the whole cloud, in the same terms for both databases.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;
use uuid::Uuid;

use super::databases::Databases;
use super::finding::{Finding, Trace};
use super::roster::Roster;
use super::survey::Survey;
use crate::bgp::select::without_link_local;
use crate::neutron::{id_in_row_name, key};
use crate::snapshot::{Northbound, Ovn, Southbound};

/// Neutron puts this name in the group of a gateway for which it has found no chassis.
const NO_CHASSIS: &str = "neutron-ovn-invalid-chassis";

/// A gateway port of a router that is enabled.
pub(super) struct Gateway {
    pub router: Uuid,
    /// The router's id, and the name that its owner gave it.
    pub router_label: String,
    pub address: Option<IpNet>,
    /// The physical networks of its network's segments. There are none if that is no provider network.
    pub physnets: BTreeSet<Arc<str>>,
    /// The chassis that has it, or that its router is pinned to. That one need not be registered.
    pub active: Option<Arc<str>>,
    /// Its chassis has marked it as up, or the database has no such mark.
    pub is_up: bool,
    pub is_pinned: bool,
    /// The chassis that it can be active on.
    pub group: BTreeSet<Arc<str>>,
    /// The router's tenant subnets, each with its switch.
    pub subnets: Vec<(IpNet, Uuid)>,
    /// The row that says where it is active.
    pub anchor: Uuid,
}

/// The gateways, by the id of their Neutron port.
pub(super) type Gateways = BTreeMap<Arc<str>, Gateway>;

impl Gateway {
    /// Lists the other chassis of its group.
    pub fn standbys(&self) -> impl Iterator<Item = &Arc<str>> {
        self.group.iter().filter(|name| Some(*name) != self.active.as_ref() && ***name != *NO_CHASSIS)
    }
}

/// Returns the physical networks of each switch that has a localnet port.
pub(super) fn physnets(ovn: &Ovn) -> BTreeMap<Uuid, BTreeSet<Arc<str>>> {
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    let mut add =
        |switch, physnet: &Option<Arc<str>>| found.entry(switch).or_default().extend(physnet.clone());
    match ovn {
        Ovn::Southbound(view) => view.rows.localnets().for_each(|port| add(port.datapath, &port.physnet)),
        Ovn::Northbound(view) => {
            for port in view.rows.localnets() {
                view.rows.switch_of(port).into_iter().for_each(|switch| add(switch.uuid, &port.physnet));
            }
        }
    }
    found
}

pub(super) fn read(ovn: &Ovn, databases: &Databases) -> Gateways {
    let physnets = physnets(ovn);
    let physnets = |switch| physnets.get(&switch).cloned().unwrap_or_default();
    match ovn {
        Ovn::Southbound(view) => southbound(&view.rows, databases, physnets),
        Ovn::Northbound(view) => northbound(&view.rows, databases, physnets),
    }
}

/// Names a router. The quotes keep a tenant's text from passing for ours.
fn router_label(id: &str, name: Option<&Arc<str>>) -> String {
    name.map_or_else(|| format!("router {id}"), |name| format!("router {id} named {name:?}"))
}

fn subnets(addresses: &[IpNet], switch: Uuid) -> impl Iterator<Item = (IpNet, Uuid)> + use<> {
    without_link_local(addresses).into_iter().map(move |address| (address.trunc(), switch))
}

fn southbound(
    db: &Southbound,
    databases: &Databases,
    physnets: impl Fn(Uuid) -> BTreeSet<Arc<str>>,
) -> Gateways {
    let mut gateways = Gateways::new();
    for (anchor, link) in db.all_gateways() {
        let note = |key| databases.row("Datapath_Binding", link.router())?.external_id(key);
        let id = note("name").map(|name| id_in_row_name(name).unwrap_or(name).to_owned());
        let pin = anchor.requested.as_ref().filter(|_| link.is_pinned());
        let interfaces = db.interfaces_of(link.router());
        let gateway = Gateway {
            router: link.router(),
            router_label: router_label(&id.unwrap_or_else(|| link.router().to_string()), note("name2")),
            address: without_link_local(&link.inner.details.addresses)
                .iter()
                .map(|it| it.addr().into())
                .min(),
            physnets: physnets(link.switch()),
            active: anchor.chassis.and_then(|row| db.chassis.get(row)).or(pin).cloned(),
            is_up: if link.is_pinned() { anchor.chassis.is_some() } else { anchor.up },
            is_pinned: link.is_pinned(),
            group: db.group_of(anchor).map(|member| member.chassis.clone()).collect(),
            subnets: interfaces.flat_map(|it| subnets(&it.inner.details.addresses, it.switch())).collect(),
            anchor: anchor.uuid,
        };
        gateways.insert(link.outer.name.clone(), gateway);
    }
    gateways
}

fn northbound(
    db: &Northbound,
    databases: &Databases,
    physnets: impl Fn(Uuid) -> BTreeSet<Arc<str>>,
) -> Gateways {
    let mut gateways = Gateways::new();
    for router in db.routers.iter().filter(|router| router.enabled) {
        let (outside, inside): (Vec<_>, Vec<_>) = db.links_of(router).partition(|link| link.is_gateway);
        let name =
            databases.row("Logical_Router", router.uuid).and_then(|it| it.external_id(key::ROUTER_NAME));
        let is_pinned = router.pinned_to.is_some();
        for link in outside {
            let gateway = Gateway {
                router: router.uuid,
                router_label: router_label(&router.id, name),
                address: without_link_local(&link.inner.networks).iter().map(|it| it.addr().into()).min(),
                physnets: physnets(link.switch.uuid),
                active: link.chassis().cloned(),
                is_up: true,
                is_pinned,
                group: db.group_of(link.inner).filter(|_| !is_pinned).map(|it| it.chassis.clone()).collect(),
                subnets: inside.iter().flat_map(|it| subnets(&it.inner.networks, it.switch.uuid)).collect(),
                anchor: if is_pinned { router.uuid } else { link.inner.uuid },
            };
            gateways.insert(link.outer.name.clone(), gateway);
        }
    }
    gateways
}

/// Finds the gateways that no other chassis could take over. A pinned router has no standby by design.
pub(super) fn without_standby(gateways: &Gateways, roster: &Roster) -> Vec<Finding> {
    let check = |(id, gateway): (&Arc<str>, &Gateway)| {
        let why_unfit = |name: &Arc<str>| Some((name.clone(), roster.why_unfit(name, &gateway.physnets)?));
        Some(Finding::NoStandby {
            others: gateway.standbys().map(why_unfit).collect::<Option<_>>()?,
            gateway: format!("gateway port {id} of {}", gateway.router_label),
            address: gateway.address,
            active: gateway.active.clone(),
        })
    };
    gateways.iter().filter(|(_, gateway)| !gateway.is_pinned).filter_map(check).collect()
}

/// Finds the chassis that have stopped answering, and those that are not registered although rows name them.
pub(super) fn stale_chassis(survey: &Survey) -> Vec<Finding> {
    let Survey { gateways, roster, .. } = survey;
    let mut gone: BTreeMap<_, usize> = roster.orphans.iter().map(|name| (name, 0)).collect();
    for gateway in gateways.values() {
        for name in gateway.standbys().chain(&gateway.active).filter(|name| roster.get(name).is_none()) {
            *gone.entry(name).or_default() += 1;
        }
    }
    let gone = gone.into_iter().map(|(name, gateways)| Finding::StaleChassis {
        chassis: name.clone(),
        trace: Trace::Unregistered { gateways, has_private_row: roster.orphans.contains(name) },
    });
    let active = gateways.values().filter_map(|it| it.active.as_ref()).counts();
    let silent = roster.members.iter().enumerate().filter_map(|(at, it)| {
        let trace = Trace::Silent {
            lag: it.silence?,
            prefixes: survey.share_at(at).announced.len(),
            active_gateways: active.get(&it.chassis.name).copied().unwrap_or(0),
        };
        Some(Finding::StaleChassis { chassis: it.chassis.name.clone(), trace })
    });
    gone.chain(silent).collect()
}
