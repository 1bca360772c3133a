//! Asks FRR whether it can advertise this node's addresses, and whether it does.

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;
use reconcilers::bgp::report::{AddressState, FrrView, PlacedAddress, ProxiedGateway, Report};
use reconcilers::bgp::{Prerequisite, profile};
use reconcilers::net::IfName;
use reconcilers::state::Statement;

use super::{Finding, attributes, overlays};
use crate::config::Config;
use crate::frr::BgpdQuery;
use crate::lost_gateways::lost_gateways;
use crate::node::Pass;

/// Returns what FRR sends, for the report. What else it shows of FRR's configuration is added to `findings`.
pub(super) async fn ask(
    config: &Config,
    pass: Option<&Pass>,
    findings: &mut Vec<Finding>,
) -> Result<FrrView, String> {
    let mut query = BgpdQuery::open(&config.frr_socket_dir).await?;
    let mut frr = FrrView::new(query.sessions().await?, Duration::ZERO);
    let statements = query.statements().await?;
    findings.push(instance(config, &statements));
    for prerequisite in profile(&config.settings()).prerequisites {
        if let Prerequisite::Evpn { even_without_tunnels } = prerequisite {
            findings.extend(
                overlays::evpn(even_without_tunnels, pass, &mut query, &statements, &frr.sessions).await?,
            );
        }
    }
    let placed = pass.into_iter().flat_map(|pass| pass.report().placed_addresses(config.bgp_vrf));
    let vrfs = placed.map(|address| address.via.vrf()).chain([config.bgp_vrf]).collect();
    findings.extend(attributes::all(&config.settings().rules, &vrfs, &mut query).await?);
    let peers = frr.established().map(|session| &session.peer).sorted().dedup().join(", ");
    if !peers.is_empty() {
        findings.push(Finding::ok("bgp-peers", format!("established with {peers}")));
        for address in pass.into_iter().flat_map(|pass| addresses_to_ask(pass.report(), config.bgp_vrf)) {
            let advertisement = query.advertisement(address.prefix, address.via, &frr.sessions).await?;
            frr.record(&address, advertisement, true, Duration::ZERO);
        }
    }
    if let Some(Pass { snapshot, desired, .. }) = pass {
        frr.lost_gateways = lost_gateways(&ProxiedGateway::all(snapshot, desired), &mut query).await?;
    }
    Ok(frr)
}

/// Lists the announced addresses. What FRR does with one that is still on its way would be a false alarm.
pub(crate) fn addresses_to_ask(report: Report, bgp_vrf: IfName) -> Vec<PlacedAddress> {
    let announced = report
        .addresses()
        .filter(|(_, state)| matches!(state, AddressState::Announced | AddressState::Held(_)));
    let announced: BTreeSet<_> = announced.map(|(subject, _)| subject).collect();
    report.placed_addresses(bgp_vrf).filter(|address| announced.contains(&address.subject)).collect()
}

fn instance(config: &Config, statements: &[Statement]) -> Finding {
    const CHECK: &str = "bgp-instance";
    let default = statements.iter().find_map(|statement| match statement {
        Statement::Router { instance } if instance.vrf.is_none() => Some(instance),
        _ => None,
    });
    let wanted = config.bgp_as;
    let uses_bgp_as = profile(&config.settings()).needs(Prerequisite::MatchingAs);
    match default {
        None => Finding::problem(CHECK, "FRR has no default BGP instance")
            .fix(format!("put \"router bgp {wanted}\" in frr.conf, with a router id and neighbours")),
        Some(found) if found.asn != wanted && uses_bgp_as => {
            Finding::problem(CHECK, format!("FRR has \"{found}\", but bgp_AS is {wanted}"))
                .fix(format!("set bgp_AS = {}", found.asn))
        }
        Some(found) => Finding::ok(CHECK, format!("FRR has \"{found}\"")),
    }
}
