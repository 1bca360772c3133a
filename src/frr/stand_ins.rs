//! Keeps a VRF's prefixes announced while one of its `redistribute` lines gains or loses a route map.
//!
//! At any change of such a line, bgpd withdraws all its routes and asks zebra for them again. So for that moment, each
//! prefix also gets a `network` line. Its low weight lets it count only while the redistributed route is away, and
//! bgpd drops it if the kernel's route goes. Any line that a crash leaves behind is observed as ours, and removed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use ipnet::IpNet;
use reconcilers::net::Family;
use reconcilers::plan::Change;
use reconcilers::state::{Instance, MapName, Statement};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::advertised::members;
use super::vty::{self, Vty};

/// bgpd gives its own routes the first weight, and those of its peers 0.
const OWN_WEIGHT: u64 = 32768;
const STAND_IN_WEIGHT: u64 = 1;
const POLL: Duration = Duration::from_millis(100);
/// A prefix may have left the kernel meanwhile, so a wait ends once nothing has come for this long.
const PATIENCE: Duration = Duration::from_secs(3);

/// The prefixes of one address family of one VRF.
struct Table {
    instance: Instance,
    family: Family,
    prefixes: BTreeSet<IpNet>,
}

pub(super) struct StandIns(Vec<Table>);

impl StandIns {
    /// Makes the stand-ins that these changes need, and returns once bgpd can use them.
    pub async fn begin(bgpd: &mut Vty, changes: &[Change<Statement>]) -> io::Result<Self> {
        let mut changed = BTreeMap::new();
        for change in changes {
            if let Change::Update { to: Statement::Redistribute { instance, family, .. }, .. } = *change {
                changed.insert((instance.vrf, family), instance);
            }
        }
        let mut new = Self(Vec::new());
        if changed.is_empty() {
            return Ok(new);
        }
        // A line of the operator's for the same prefix would be overwritten, and serves the purpose itself.
        let running = bgpd.require("show running-config").await?;
        let named: BTreeSet<IpNet> = running.lines().filter_map(network_in).collect();
        for ((_, family), instance) in changed {
            let mut table = Table { instance, family, prefixes: BTreeSet::new() };
            table.prefixes = &table.with_weight(bgpd, OWN_WEIGHT).await? - &named;
            new.0.extend((!table.prefixes.is_empty()).then_some(table));
        }
        if !new.0.is_empty() {
            let map = format!("route-map {} permit {}", MapName::StandIn, u16::MAX);
            configure(bgpd, [map, format!("set weight {STAND_IN_WEIGHT}"), "set origin incomplete".into()])
                .await?;
            new.write(bgpd, Statement::line).await?;
            new.await_weight(bgpd, STAND_IN_WEIGHT).await?;
        }
        Ok(new)
    }

    /// Removes them, once the redistributed routes are back.
    pub async fn end(self, bgpd: &mut Vty) -> io::Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        self.await_weight(bgpd, OWN_WEIGHT).await?;
        self.write(bgpd, Statement::negation).await?;
        configure(bgpd, [format!("no route-map {}", MapName::StandIn)]).await
    }

    async fn write(&self, bgpd: &mut Vty, line: fn(&Statement) -> String) -> io::Result<()> {
        for &Table { instance, family, ref prefixes } in &self.0 {
            let lines = prefixes.iter().map(|&prefix| line(&Statement::StandIn { instance, prefix }));
            let blocks = [instance.to_string(), format!("address-family {family} unicast")];
            configure(bgpd, Vec::from_iter(blocks.into_iter().chain(lines))).await?;
        }
        Ok(())
    }

    /// Waits until each prefix has a valid path of this weight, or no more of them get one.
    async fn await_weight(&self, bgpd: &mut Vty, weight: u64) -> io::Result<()> {
        let mut last_progress = Instant::now();
        for table in &self.0 {
            let mut fewest = usize::MAX;
            loop {
                let lacking = table.prefixes.difference(&table.with_weight(bgpd, weight).await?).count();
                if lacking < fewest {
                    (fewest, last_progress) = (lacking, Instant::now());
                }
                if lacking == 0 || last_progress.elapsed() > PATIENCE {
                    break;
                }
                sleep(POLL).await;
            }
        }
        Ok(())
    }
}

impl Table {
    /// Lists the prefixes that have a valid path which this instance has made, with this weight.
    async fn with_weight(&self, bgpd: &mut Vty, weight: u64) -> io::Result<BTreeSet<IpNet>> {
        let vrf = self.instance.vrf.map_or("default".to_owned(), |vrf| vrf.to_string());
        let command = format!("show bgp vrf {vrf} {} unicast json", self.family);
        let table = vty::json(&command, &bgpd.require(&command).await?).map_err(io::Error::other)?;
        let is_wanted = |path: &Value| {
            path["valid"] == true
                && path["removed"] != true
                && path["weight"] == weight
                && path["peerId"] == "(unspec)"
        };
        let routes = members(&table["routes"]);
        let routes =
            routes.filter(|(_, paths)| paths.as_array().is_some_and(|paths| paths.iter().any(is_wanted)));
        Ok(routes.filter_map(|(prefix, _)| prefix.parse().ok()).collect())
    }
}

fn network_in(line: &str) -> Option<IpNet> {
    line.trim_start().strip_prefix("network ")?.split(' ').next()?.parse().ok()
}

/// Sends commands in configuration mode. A refusal is an error, since what follows it would run in the wrong block.
async fn configure(bgpd: &mut Vty, commands: impl IntoIterator<Item = String>) -> io::Result<()> {
    bgpd.require("configure terminal").await?;
    for command in commands {
        bgpd.require(&command).await?;
    }
    bgpd.require("end").await.map(drop)
}
