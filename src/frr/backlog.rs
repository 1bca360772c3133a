//! Waits for bgpd to work off what zebra has sent it.
//!
//! After a switch from routes to addresses, bgpd may still hold prefixes as kernel routes that zebra already has as
//! connected ones. Taking `redistribute kernel` back would withdraw those.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use ipnet::IpNet;
use reconcilers::net::{Family, IfName};
use tokio::time::sleep;

use super::vty::{self, Vty};

/// bgpd has caught up if its table has not changed for this long.
const QUIET: Duration = Duration::from_millis(500);
const MAX_POLLS: usize = 40;

/// Returns the number that bgpd raises at each change of the VRF's table, if it has that table.
async fn table_version(bgpd: &mut Vty, vrf: IfName, family: Family) -> io::Result<Option<u64>> {
    // No route lies inside this prefix, so the answer is only the table's heading.
    let nothing = IpNet::from(match family {
        Family::Ipv4 => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        Family::Ipv6 => Ipv6Addr::UNSPECIFIED.into(),
    });
    let command = format!("show bgp vrf {vrf} {family} unicast {nothing} longer-prefixes json");
    let heading = bgpd.run(&command).await?.and_then(|answer| vty::json(&command, &answer));
    Ok(heading.ok().and_then(|heading| heading["tableVersion"].as_u64()))
}

/// Returns once the VRF's table in bgpd has stopped changing, or has gone on changing for 20 s.
pub(super) async fn await_quiet_table(bgpd: &mut Vty, vrf: IfName, family: Family) -> io::Result<()> {
    let mut last = None;
    for _ in 0..MAX_POLLS {
        let version = table_version(bgpd, vrf, family).await?;
        if last.replace(version) == Some(version) {
            break;
        }
        sleep(QUIET).await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use testkit::frr::{self, Netns};

    use super::*;

    #[tokio::test]
    async fn the_version_of_a_vrfs_table_rises_with_a_route_of_its_family() {
        let (dir, vrf) = (tempfile::TempDir::new().unwrap(), IfName::literal("bgp-vrf"));
        let _bgpd = frr::start("bgpd", dir.path(), Netns::New, &["--no_zebra"]);
        let instance = "router bgp 64999 vrf bgp-vrf; bgp router-id 192.0.2.1; no bgp network import-check";
        frr::configure(dir.path(), instance);
        let mut bgpd = Vty::connect(&dir.path().join("bgpd.vty")).await.unwrap();
        for (family, prefix) in [(Family::Ipv4, "203.0.113.11/32"), (Family::Ipv6, "2001:db8::11/128")] {
            let before = table_version(&mut bgpd, vrf, family).await.unwrap();
            frr::configure(
                dir.path(),
                &format!("{instance}; address-family {family} unicast; network {prefix}"),
            );
            await_quiet_table(&mut bgpd, vrf, family).await.unwrap();
            assert!(table_version(&mut bgpd, vrf, family).await.unwrap() > before.or(Some(0)));
        }
    }
}
