//! A route in a numbered table.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::net::{Family, IfName, is_host};
use crate::plan::Comparison;
use crate::rules::Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RouteKind {
    Unicast,
    Unreachable,
    Local,
    /// Observed only: another type, or a route with several next hops, a TOS, a source prefix or an
    /// encapsulation.
    Other,
}

/// A route without its scope, which follows from `via` when writing and is a wildcard when deleting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub table: u32,
    pub to: IpNet,
    pub metric: u32,
    #[serde(rename = "type")]
    pub kind: RouteKind,
    pub device: Option<IfName>,
    pub via: Option<IpAddr>,
    pub protocol: u8,
}

impl Route {
    /// `proto boot`, which all our routes have.
    pub const BOOT: u8 = 3;

    /// `proto kernel`: what the kernel derives from an address.
    pub const KERNEL: u8 = 2;

    pub const MAIN_TABLE: u32 = 254;

    /// The metric of a route that announces an address. zebra takes its top byte for the distance, so the MED stays 0.
    pub const ANNOUNCING_METRIC: u32 = 1 << 24;

    /// `proto redirect`, whose routes zebra does not read.
    const REDIRECT: u8 = 1;

    /// Returns the metric by which FRR's route map knows a class. zebra passes on its low 24 bits.
    pub(crate) fn class_metric(class: Class, family: Family) -> u32 {
        Self::class_metrics_start(family) + u32::from(class.number())
    }

    fn class_metrics_start(family: Family) -> u32 {
        Self::ANNOUNCING_METRIC + if family == Family::Ipv4 { 9_400_000 } else { 9_600_000 }
    }

    /// Returns the class that a route of ours has in its metric.
    pub fn class(&self) -> Option<Class> {
        let number = self.metric.checked_sub(Self::class_metrics_start(Family::of(self.to.addr())))?;
        Class::numbered(number).filter(|_| (self.kind, self.protocol) == (RouteKind::Unicast, Self::BOOT))
    }

    /// Returns a route that the kernel accepts as the way to a next hop, and that FRR does not announce.
    pub(crate) fn unannounced(table: u32, to: IpNet, device: IfName) -> Self {
        Self { metric: 0xff00_1000, protocol: Self::REDIRECT, ..Self::new(table, to, device, None) }
    }

    pub fn is_unannounced(&self) -> bool {
        self.device.is_some_and(|device| *self == Self::unannounced(self.table, self.to, device))
    }

    /// Tells whether the route is made as ours are in a VRF's table, with or without a rule.
    pub(crate) fn is_made_for_a_vrf(&self) -> bool {
        self.is_plain() || self.class().is_some() || self.is_unannounced()
    }

    /// Returns the route that makes FRR announce an address as it would a connected one.
    pub fn announcing(table: u32, to: IpNet, device: IfName) -> Self {
        Self { metric: Self::ANNOUNCING_METRIC, ..Self::new(table, to, device, None) }
    }

    /// Tells whether the route is made as those are that announce an address.
    pub fn is_announcing(&self) -> bool {
        is_host(self.to)
            && self.device.is_some_and(|device| *self == Self::announcing(self.table, self.to, device))
    }

    /// Returns the route that keeps a VRF's misses from falling through to the main table. FRR would announce it as a
    /// default route under any protocol but `redirect`.
    pub fn unreachable_default(table: u32, family: Family) -> Self {
        let (to, kind) = (family.everything(), RouteKind::Unreachable);
        Self { table, to, metric: 0xff00_2000, kind, device: None, via: None, protocol: Self::REDIRECT }
    }

    /// Tells whether zebra installed the route.
    pub fn is_frrs(&self) -> bool {
        matches!(self.protocol, 11 | 42 | 186..=198)
    }

    /// Returns the route that `ip route add TO [via VIA] dev DEVICE table TABLE` makes.
    pub fn new(table: u32, to: IpNet, device: IfName, via: Option<IpAddr>) -> Self {
        let (to, metric) = (to.trunc(), Self::usual_metric(to));
        Self { table, to, metric, kind: RouteKind::Unicast, device: Some(device), via, protocol: Self::BOOT }
    }

    /// Returns the metric that the kernel gives a route which names none.
    pub fn usual_metric(to: IpNet) -> u32 {
        if to.addr().is_ipv4() { 0 } else { 1024 }
    }

    /// Tells whether the route has the type, protocol and metric that ours have.
    pub fn is_plain(&self) -> bool {
        (self.kind, self.protocol, self.metric)
            == (RouteKind::Unicast, Self::BOOT, Self::usual_metric(self.to))
    }

    pub(super) fn compare(&self, found: &Self) -> Comparison {
        Comparison::update_unless((self.kind, self.device, self.via) == (found.kind, found.device, found.via))
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self.kind {
            RouteKind::Unicast => "",
            RouteKind::Unreachable => "unreachable ",
            RouteKind::Local => "local ",
            RouteKind::Other => "(special) ",
        };
        write!(f, "route {kind}{}", self.to)?;
        self.via.iter().try_for_each(|via| write!(f, " via {via}"))?;
        self.device.iter().try_for_each(|device| write!(f, " dev {device}"))?;
        write!(f, " table {}", self.table)?;
        if self.metric != Self::usual_metric(self.to) {
            write!(f, " metric {}", self.metric)?;
        }
        if self.protocol != Self::BOOT {
            write!(f, " proto {}", self.protocol)?;
        }
        Ok(())
    }
}
