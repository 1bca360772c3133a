//! Checks whether OVN's own BGP support, which Neutron 28 can turn on, collides with this program.

use std::collections::BTreeSet;

use reconcilers::snapshot::Ovn;
use reconcilers::state::{HostObject, Link, LinkKind};
use reconcilers::text::some_of;

use super::Finding;
use crate::node::Pass;

const CHECK: &str = "ovn-bgp";

/// The kernel's `RTPROT_OVN`, with which OVN marks its routes.
const OVN_PROTOCOL: u8 = 84;

const NEUTRON_ROUTER: &str = "bgp-lr-main";
/// The keys in Open vSwitch's `external_ids` by which Neutron's agent, and OVN, set up a node for it.
const SETTINGS: [&str; 2] = ["neutron-bgp-peer-bridges", "dynamic-routing-port-mapping"];
/// The defaults of Neutron's `[bgp] chassis_router_vrf_id` and `main_router_vrf_id`.
const NEUTRON_TABLES: [u32; 2] = [10, 42];

pub(super) fn all(pass: &Pass) -> Vec<Finding> {
    let routes = pass.observed.objects.iter().filter_map(HostObject::try_as_route_ref);
    let routes: Vec<_> = routes.filter(|route| route.protocol == OVN_PROTOCOL).collect();
    let vrfs: Vec<_> =
        pass.observed.links().filter(|link| link.name.as_str().starts_with("ovnvrf")).collect();
    let configured = configured(pass);
    let sign = (configured.clone())
        .or_else(|| vrfs.first().map(|vrf| format!("the host has the VRF {}", vrf.name)))
        .or_else(|| routes.first().map(|route| format!("the host has {route}")));
    let Some(sign) = sign else { return vec![Finding::ok(CHECK, "OVN's own BGP is not in use here")] };

    let mut theirs: BTreeSet<_> = vrfs.iter().copied().filter_map(table_of).collect();
    theirs.extend(routes.iter().map(|route| route.table));
    if theirs.is_empty() && configured.is_some() {
        theirs.extend(NEUTRON_TABLES);
    }
    let shared = our_tables(pass).into_iter().filter(|table| theirs.contains(table)).map(|table| {
        Finding::problem(CHECK, format!("{sign}, and OVN's own BGP uses routing table {table}, as this program does"))
            .fix(
                "run only one of the two, or give one another table: bgp_vrf_table_id, rt_tables or the VNI here, \
                 [bgp] chassis_router_vrf_id and main_router_vrf_id in Neutron",
            )
    });
    let ours: BTreeSet<_> = pass.desired.announced().collect();
    let twice: BTreeSet<_> = routes.iter().map(|route| route.to).filter(|to| ours.contains(to)).collect();
    let twice = (!twice.is_empty()).then(|| {
        Finding::problem(CHECK, format!("OVN's own BGP announces {} too", some_of(twice)))
            .fix("run only one of the two for a provider network")
    });
    Finding::warning(CHECK, format!("{sign}, so OVN's own BGP is in use"))
        .fix("unless the two are meant for different networks, run only one of them")
        .or_faults(shared.chain(twice))
}

/// Returns a sign that OVN's own BGP is turned on, even if it has written nothing on this host yet.
fn configured(pass: &Pass) -> Option<String> {
    let setting = SETTINGS.into_iter().find(|key| pass.snapshot.ovs.rows.setting(key).is_some());
    let has_router = matches!(&pass.snapshot.ovn, Ovn::Northbound(view)
        if view.rows.routers.iter().any(|router| &*router.id == NEUTRON_ROUTER));
    (setting.map(|key| format!("Open vSwitch has external_ids:{key}")))
        .or_else(|| has_router.then(|| format!("OVN has the router {NEUTRON_ROUTER}")))
}

fn our_tables(pass: &Pass) -> BTreeSet<u32> {
    let table = |object: &HostObject| match object {
        HostObject::Link(link) => table_of(link).or_else(|| table_of(pass.observed.link(link.master?)?)),
        other => other.try_as_route_ref().map(|route| route.table),
    };
    pass.desired.objects.objects().filter_map(table).collect()
}

fn table_of(link: &Link) -> Option<u32> {
    if let LinkKind::Vrf { table } = link.device { Some(table) } else { None }
}
