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

/// Returns once the VRF's table in bgpd has stopped changing, or has gone on changing for 20 s.
pub(super) async fn await_quiet_table(bgpd: &mut Vty, vrf: IfName, family: Family) -> io::Result<()> {
    // No route lies inside this prefix, so the answer is only the table's heading.
    let nothing = IpNet::from(match family {
        Family::Ipv4 => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        Family::Ipv6 => Ipv6Addr::UNSPECIFIED.into(),
    });
    let command = format!("show bgp vrf {vrf} {family} unicast {nothing} longer-prefixes json");
    let mut last = None;
    for _ in 0..MAX_POLLS {
        let heading = bgpd.run(&command).await?.and_then(|answer| vty::json(&command, &answer));
        let version = heading.ok().and_then(|heading| heading["tableVersion"].as_u64());
        if last.replace(version) == Some(version) {
            break;
        }
        sleep(QUIET).await;
    }
    Ok(())
}
