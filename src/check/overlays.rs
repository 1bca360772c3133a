//! Checks what the EVPN modes and a node's own OVN need beyond plain BGP.

use std::collections::BTreeSet;
use std::net::IpAddr;

use reconcilers::bgp::report::Problem;
use reconcilers::bgp::{Outcome, Wait};
use reconcilers::net::IfName;
use reconcilers::state::{BgpSession, HostObject, Link, LinkKind, LocalTable, Statement};
use reconcilers::text::some_of;
use reconcilers::vpn::Vni;

use super::{Finding, Severity, other_nodes};
use crate::config::Config;
use crate::frr::{self, BgpdQuery, Inspection};
use crate::node::Pass;
use crate::status;

/// Lists the VNI, the device and the local endpoint of each tunnel that the node should have.
fn tunnels(pass: &Pass) -> impl Iterator<Item = (Vni, IfName, IpAddr)> {
    pass.desired.objects.objects().filter_map(|object| match object {
        HostObject::Link(Link { name, device: LinkKind::Vxlan { vni, local, .. }, .. }) => {
            Some((*vni, *name, *local))
        }
        _ => None,
    })
}

pub(super) async fn evpn(
    even_without_tunnels: bool,
    pass: Option<&Pass>,
    query: &mut BgpdQuery,
    statements: &[Statement],
    sessions: &[BgpSession],
) -> Result<Vec<Finding>, String> {
    const CHECK: &str = "evpn";
    let tunnels: Vec<_> = pass.into_iter().flat_map(tunnels).collect();
    let verdict =
        if even_without_tunnels || !tunnels.is_empty() { Severity::Problem } else { Severity::Warning };
    let lack = |text, line| {
        let fix = format!("add \"{line}\" to \"address-family l2vpn evpn\" of the default BGP instance");
        Finding::new(CHECK, verdict, text).fix(fix)
    };
    let mut faults = Vec::new();
    if !statements
        .iter()
        .any(|line| matches!(line, Statement::AllVnis { instance } if instance.vrf.is_none()))
    {
        faults.push(lack("FRR announces no VNI", "advertise-all-vni"));
    } else {
        let known = query.vnis().await?;
        let exists = |device| pass.is_some_and(|pass| pass.observed.link(device).is_some());
        let unknown = tunnels.iter().filter(|(vni, device, _)| exists(*device) && !known.contains(vni));
        let unknown: BTreeSet<_> = unknown.map(|(vni, ..)| vni).collect();
        faults.extend((!unknown.is_empty()).then(|| {
            Finding::problem(CHECK, format!("bgpd does not have VNI {}", some_of(&unknown)))
                .fix("check that zebra runs, and see \"show evpn vni\" in vtysh")
        }));
    }
    if !sessions.iter().any(BgpSession::carries_evpn) {
        faults.push(lack("no EVPN session is established", "neighbor PEER activate"));
    } else if let Some(pass) = pass.filter(|_| faults.is_empty()) {
        let vnis = tunnels.iter().filter(|(_, device, _)| pass.observed.link(*device).is_some());
        faults.extend(other_nodes::faults(pass, &vnis.map(|(vni, ..)| *vni).collect(), query).await?);
    }
    faults.extend(pass.and_then(|pass| endpoint(pass, &tunnels)).map(|text| {
        Finding::problem(CHECK, text).fix("set evpn_local_ip to an address of this node, or put a /32 on lo")
    }));
    Ok(Finding::ok(CHECK, format!("a session is established, for {} VNIs", tunnels.len())).or_faults(faults))
}

fn endpoint(pass: &Pass, tunnels: &[(Vni, IfName, IpAddr)]) -> Option<String> {
    if pass.desired.reasons().any(|(_, reason)| reason.status == Outcome::Waiting(Wait::Endpoint)) {
        return Some("no address can be the VXLAN endpoint".to_owned());
    }
    let (.., local) = tunnels.first()?;
    let is_it =
        |object: &HostObject| matches!(object, HostObject::Address(own) if own.address.addr() == *local);
    (!pass.observed.objects.iter().any(is_it))
        .then(|| format!("the VXLAN endpoint {local} is not on this node"))
}

pub(super) async fn mgmtd(config: &Config) -> Option<Finding> {
    const CHECK: &str = "mgmtd";
    let lock = match frr::inspect_mgmtd(&config.frr_socket_dir).await {
        Err(why) => return Some(Finding::problem(CHECK, why)),
        Ok(Inspection::NotUsed) => return None,
        Ok(Inspection::Unlocked) => None,
        Ok(Inspection::Locked(lock)) => Some(lock),
        Ok(Inspection::InUse) => {
            let daemon = status::ask(std::slice::from_ref(&config.state_dir)).await;
            let Some(node) = daemon.ok().and_then(|status| status.node) else {
                let text = "another ovn-reconciler has the session with mgmtd, and cannot be asked whether it is locked";
                return Some(
                    Finding::warning(CHECK, text).fix("run this with the daemon's user and state_dir"),
                );
            };
            let frr = node.sources.into_iter().find(|source| source.name == "frr");
            if let Some(why) = frr.and_then(|source| source.problem) {
                return Some(Finding::problem(CHECK, format!("the daemon cannot read FRR: {why}")));
            }
            node.mgmtd_lock
        }
    };
    lock.map_or(Some(Finding::ok(CHECK, "it is not locked")), |lock| Finding::of(Problem::MgmtdLocked(lock)))
}

/// Checks the BFD sessions of the node's own OVN, which sends nothing to a peer whose session is not up.
pub(super) fn bfd(pass: &Pass) -> Vec<Finding> {
    const CHECK: &str = "bfd";
    let rows = pass.observed.objects.iter().filter_map(|object| match object {
        HostObject::LocalRow(row) if row.table == LocalTable::Bfd => Some(row),
        _ => None,
    });
    let (up, down): (Vec<_>, Vec<_>) = rows.partition(|row| row.values("status").eq(["up"]));
    let fault = |peer: &str| {
        let same_family = |other: &str| other.contains(':') == peer.contains(':');
        let has_other = up.iter().flat_map(|row| row.values("dst_ip")).any(same_family);
        let verdict = if has_other { Severity::Warning } else { Severity::Problem };
        Finding::new(CHECK, verdict, format!("the session with {peer} is not up, so OVN does not use it"))
            .fix("check the uplink, and that the peer answers BFD; or set bfd = false")
    };
    Finding::ok(CHECK, format!("{} sessions are up", up.len()))
        .or_faults(down.iter().flat_map(|row| row.values("dst_ip")).map(fault))
}
