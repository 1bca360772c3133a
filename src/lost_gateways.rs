//! Joins what the kernel and FRR say of the routes to the provider subnets' gateways, for `status` and `check`.

use std::collections::BTreeSet;

use reconcilers::bgp::report::{LostGateway, ProxiedGateway};

use crate::frr::BgpdQuery;
use crate::kernel::is_blackholed;

/// Picks the gateways that a blackhole route covers. FRR is asked only about those.
pub async fn lost_gateways(
    gateways: &BTreeSet<ProxiedGateway>,
    frr: &mut BgpdQuery,
) -> Result<Vec<LostGateway>, String> {
    let mut lost = Vec::new();
    for &gateway in gateways.iter().filter(|gateway| is_blackholed(gateway.address)) {
        lost.push(LostGateway { gateway, route: frr.blackhole_over(gateway.address).await? });
    }
    Ok(lost)
}
