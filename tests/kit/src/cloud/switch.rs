//! The Open vSwitch rows of the node, as its operator, Nova and ovn-controller write them.

use reconcilers::db::{Dump, Row};

use super::{BRIDGES, Cloud, HERE, Port, THERE, UPLINKS, hostname, map, rows};

/// The tunnel from [`HERE`] to [`THERE`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tunnel {
    #[default]
    None,
    WithoutBfd,
    BfdStarting,
    BfdUp,
    BfdDown,
}

impl Cloud {
    /// Plugs in each VM that is on [`HERE`], or migrates there.
    pub fn plug_all(&mut self) {
        let here = self.ports.iter().filter(|port| [port.chassis, port.migrating_to].contains(&Some(HERE)));
        self.plugged = here.filter_map(Port::interface).collect();
    }

    /// Returns the Open vSwitch database of [`HERE`].
    pub fn ovs(&self) -> Dump {
        let mut db = Dump::default();
        let settings = [
            ("system-id", HERE.into()),
            ("hostname", hostname(HERE)),
            ("ovn-bridge-mappings", self.mappings.clone()),
            ("ovn-bridge-mappings-bgp", "up1:br-up1,cloud:br-ex,up2:br-up2".into()),
        ];
        rows::insert(&mut db, "Open_vSwitch", "root", Row::default().with("external_ids", map(settings)));
        for bridge in BRIDGES.into_iter().chain(UPLINKS) {
            let mut ports = match bridge.strip_prefix("br-up") {
                Some(n) => vec![(format!("nic{n}"), 1), (format!("patch-up{n}-localnet-to-br-bgp"), 2)],
                None => {
                    Vec::from_iter((bridge == "br-ex").then(|| ("patch-cloud-localnet-to-br-bgp".into(), 30)))
                }
            };
            for network in &self.networks {
                let mapping = format!("{}:{bridge}", network.physnet.as_deref().unwrap_or("-"));
                let Some(ofport) = network.ofport.filter(|_| self.mappings.contains(&mapping)) else {
                    continue;
                };
                ports.push((format!("patch-provnet-{}-to-br-int", network.name), ofport));
            }
            ports.extend((self.has_nic && bridge == "br-ex").then(|| ("eth1".into(), 31)));
            let insert = |(name, ofport): (String, i64)| {
                rows::insert(&mut db, "Interface", &name, rows::named(&name).with("ofport", ofport));
                rows::insert(&mut db, "Port", &name, rows::named(&name))
            };
            let ports: Vec<_> = ports.into_iter().map(insert).collect();
            rows::insert(&mut db, "Bridge", bridge, rows::named(bridge).with("ports", rows::refs(ports)));
        }
        for port in &self.plugged {
            let (name, keys) = (format!("tap-{port}"), map([("iface-id", port)]));
            rows::insert(
                &mut db,
                "Interface",
                &name,
                rows::named(&name).with("ofport", 1).with("external_ids", keys),
            );
        }
        if self.tunnel != Tunnel::None {
            let state = if self.tunnel == Tunnel::BfdUp { "up" } else { "down" };
            let flaps = if self.tunnel == Tunnel::BfdStarting { "0" } else { "1" };
            let enable = (self.tunnel != Tunnel::WithoutBfd).then_some(("enable", "true"));
            let interface = rows::named("tunnel")
                .with("bfd", map(enable))
                .with("bfd_status", map([("state", state), ("flap_count", flaps)]));
            rows::insert(&mut db, "Interface", "tunnel", interface);
            let far_end = map([("ovn-chassis-id", format!("{THERE}@192.0.2.2"))]);
            rows::insert(&mut db, "Port", "tunnel", rows::named("tunnel").with("external_ids", far_end));
        }
        db
    }
}
