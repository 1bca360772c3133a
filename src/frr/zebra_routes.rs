//! Asks zebra for its routes to one prefix.

use std::iter::successors;
use std::net::Ipv4Addr;

use ipnet::IpNet;
use reconcilers::net::IfName;
use reconcilers::state::{Blackhole, BlackholeSource};
use serde_json::Value;

use super::advertised::{BgpdQuery, members};
use super::vty::{self, Vty};

impl BgpdQuery {
    /// Returns zebra's routes to exactly this prefix. A zebra that does not answer has none, and is a fault of its own.
    pub(super) async fn zebra_routes(&mut self, vrf: Option<IfName>, prefix: IpNet) -> Vec<Value> {
        if self.round.is_zebra_silent {
            return Vec::new();
        }
        let ip = if prefix.addr().is_ipv4() { "ip" } else { "ipv6" };
        let vrf = vrf.map(|vrf| format!(" vrf {vrf}")).unwrap_or_default();
        let command = format!("show {ip} route{vrf} {prefix} json");
        let ask = async {
            let mut zebra = match self.round.zebra.take() {
                Some(zebra) => zebra,
                None => Vty::connect(&self.socket.with_file_name("zebra.vty")).await?,
            };
            let answer = zebra.run(&command).await?;
            self.round.zebra = Some(zebra);
            std::io::Result::Ok(answer)
        };
        let answer = ask.await;
        self.round.is_zebra_silent = answer.is_err();
        // zebra refuses the question if it has no such route or VRF.
        let shown = answer.ok().and_then(|text| vty::json(&command, &text.ok()?).ok()).unwrap_or_default();
        members(&shown).filter_map(|(_, routes)| routes.as_array()).flatten().cloned().collect()
    }

    /// Finds where the route comes from by which the kernel discards packets to this address.
    pub async fn blackhole_over(&mut self, address: Ipv4Addr) -> Result<Option<Blackhole>, String> {
        for prefix in successors(Some(IpNet::V4(address.into())), IpNet::supernet) {
            let routes = self.zebra_routes(None, prefix).await;
            let discards =
                |route: &&Value| route["installed"] == true && route["nexthops"][0]["blackhole"] == true;
            let Some(route) = routes.iter().find(discards) else { continue };
            let policy = self.policy().await?;
            let aggregate = policy.aggregates_over(None, prefix).find(|(aggregate, _)| *aggregate == prefix);
            let source = match aggregate.filter(|_| route["protocol"] == "bgp") {
                Some((_, line)) => BlackholeSource::Aggregate {
                    line: line.text(),
                    route_map: line.value("route-map").map(str::to_owned),
                },
                None => BlackholeSource::Other,
            };
            return Ok(Some(Blackhole { prefix, source }));
        }
        Ok(None)
    }
}
