//! The provider networks of a chassis.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use uuid::Uuid;

use super::exclusion::Exclusion;
use crate::db::trace::{Changes, note};
use crate::net::IfName;
use crate::rules::Fact;
use crate::snapshot::ovs::Mapping;
use crate::vpn::Vni;

/// A network with a localnet port whose physical network is mapped on the chassis.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Provider {
    pub localnet: Arc<str>,
    pub localnet_uuid: Uuid,
    /// The switch in the Northbound database, or its datapath in the Southbound one.
    pub switch: Uuid,
    pub physnet: Arc<str>,
    /// The bridge that `physnet` is mapped to. It is handed on to the method, and no verdict depends on it.
    pub bridge: IfName,
    /// The position of that mapping in `ovn-bridge-mappings`.
    pub mapping: u8,
    pub tag: Option<u16>,
    /// The VNI in which an EVPN method serves the network.
    pub vni: Option<Vni>,
}

impl Provider {
    pub(crate) fn physnet(&self) -> Fact<'_> {
        Some(std::slice::from_ref(&self.physnet))
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.physnet)?;
        self.tag.iter().try_for_each(|tag| write!(f, " VLAN {tag}"))?;
        self.vni.iter().try_for_each(|vni| write!(f, " in VNI {vni}"))
    }
}

/// A localnet port, as either database describes it.
pub(super) struct Localnet<'a> {
    pub name: &'a Arc<str>,
    pub uuid: Uuid,
    pub switch: Uuid,
    pub physnet: Option<&'a Arc<str>>,
    pub tag: Option<u16>,
}

/// Its look-ups by switch are traced as those in a database are.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Providers {
    /// There is one for each mapped localnet port, in the order of the ports' names.
    pub all: Vec<Arc<Provider>>,
    by_switch: BTreeMap<Uuid, Arc<Provider>>,
    /// The physical networks of each switch that has a localnet port, mapped or not.
    physnets: BTreeMap<Uuid, BTreeSet<Arc<str>>>,
}

impl Providers {
    pub(super) fn new<'a>(localnets: impl Iterator<Item = Localnet<'a>>, mappings: &[Mapping]) -> Self {
        let mut physnets = BTreeMap::<_, BTreeSet<_>>::new();
        let provider = |port: Localnet| {
            physnets.entry(port.switch).or_default().extend(port.physnet.cloned());
            let mapping = mappings.iter().find(|mapping| Some(&mapping.physnet) == port.physnet)?;
            Some(Arc::new(Provider {
                localnet: port.name.clone(),
                localnet_uuid: port.uuid,
                switch: port.switch,
                physnet: mapping.physnet.clone(),
                bridge: mapping.bridge,
                mapping: mapping.position,
                tag: port.tag,
                vni: None,
            }))
        };
        let mut all: Vec<_> = localnets.filter_map(provider).collect();
        all.sort();
        // Of a switch's localnet ports, the one with the lowest name is inserted last.
        let by_switch = all.iter().rev().map(|provider| (provider.switch, provider.clone())).collect();
        Self { all, by_switch, physnets }
    }

    pub fn of(&self, switch: Uuid) -> Option<&Arc<Provider>> {
        note::<Self>(switch);
        self.by_switch.get(&switch)
    }

    /// Tells whether a switch has a localnet port, mapped on this chassis or not.
    pub fn has_localnet(&self, switch: Uuid) -> bool {
        note::<Self>(switch);
        self.physnets.contains_key(&switch)
    }

    pub fn physnets_of(&self, switch: Uuid) -> Vec<Arc<str>> {
        note::<Self>(switch);
        self.physnets.get(&switch).into_iter().flatten().cloned().collect()
    }

    /// Tells whether there are provider networks, and none is on this physical network.
    pub(super) fn lacks(&self, physnet: &str) -> bool {
        !self.physnets.is_empty() && self.physnets.values().all(|it| !it.contains(physnet))
    }

    /// Notes the switches for which a look-up has another answer than in `old`.
    pub fn changes_since(&self, old: &Self, changes: &mut Changes) {
        if self == old {
            return;
        }
        for switch in self.physnets.keys().chain(old.physnets.keys()) {
            let [new, old] = [self, old].map(|it| (it.by_switch.get(switch), it.physnets.get(switch)));
            if new != old {
                changes.at::<Self>(switch);
            }
        }
    }

    /// Returns the provider network through which packets reach a switch, or the cause for which there is none.
    pub(super) fn leading_to(&self, switch: Uuid) -> Result<Arc<Provider>, Exclusion> {
        self.of(switch).cloned().ok_or_else(|| match self.physnets.get(&switch) {
            Some(physnets) => Exclusion::NoBridgeMapping(physnets.iter().join(" or ").into()),
            None => Exclusion::GatewayNotOnProvider,
        })
    }
}
