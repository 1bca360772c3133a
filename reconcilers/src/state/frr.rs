//! A statement of FRR's running configuration. Statements of other kinds are not observed.

use std::fmt;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::net::{Asn, Family, IfName};
use crate::plan::Fit;

/// One `router bgp` block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub asn: Asn,
    /// `None` is the default VRF.
    pub vrf: Option<IfName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RouteSource {
    Connected,
    Kernel,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "statement", rename_all = "snake_case")]
pub enum Statement {
    Router {
        instance: Instance,
    },
    RouterId {
        instance: Instance,
        id: Ipv4Addr,
    },
    Redistribute {
        instance: Instance,
        family: Family,
        source: RouteSource,
        /// Observed only: the operator gave it a route map or a metric.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        customised: bool,
    },
    ImportVrf {
        instance: Instance,
        family: Family,
        vrf: IfName,
    },
}

/// Each variant starts with the instance's VRF.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StatementKey {
    Router(Option<IfName>),
    RouterId(Option<IfName>),
    Redistribute(Option<IfName>, Family, RouteSource),
    ImportVrf(Option<IfName>, Family, IfName),
}

impl Statement {
    pub fn key(&self) -> StatementKey {
        match *self {
            Self::Router { instance } => StatementKey::Router(instance.vrf),
            Self::RouterId { instance, .. } => StatementKey::RouterId(instance.vrf),
            Self::Redistribute { instance, family, source, .. } => {
                StatementKey::Redistribute(instance.vrf, family, source)
            }
            Self::ImportVrf { instance, family, vrf } => StatementKey::ImportVrf(instance.vrf, family, vrf),
        }
    }

    pub(super) fn fit(&self, found: &Self) -> Fit {
        match (self, found) {
            (Self::Router { instance: wanted }, Self::Router { instance }) if wanted != instance => {
                Fit::Conflict(format!("FRR has \"{instance}\", whose AS cannot change: make the two agree"))
            }
            (Self::RouterId { id: wanted, .. }, Self::RouterId { id, .. }) => {
                Fit::update_unless(wanted == id)
            }
            _ => Fit::Satisfied,
        }
    }

    /// The blocks that hold the statement, outermost first: the lines that open and close each.
    pub fn blocks(&self) -> Vec<(String, &'static str)> {
        let router = |instance: &Instance| (instance.to_string(), "exit");
        match self {
            Self::Router { .. } => Vec::new(),
            Self::RouterId { instance, .. } => vec![router(instance)],
            Self::Redistribute { instance, family, .. } | Self::ImportVrf { instance, family, .. } => {
                vec![router(instance), (format!("address-family {family} unicast"), "exit-address-family")]
            }
        }
    }

    pub fn line(&self) -> String {
        match self {
            Self::Router { instance } => instance.to_string(),
            Self::RouterId { id, .. } => format!("bgp router-id {id}"),
            Self::Redistribute { source: RouteSource::Connected, .. } => "redistribute connected".to_owned(),
            Self::Redistribute { source: RouteSource::Kernel, .. } => "redistribute kernel".to_owned(),
            Self::ImportVrf { vrf, .. } => format!("import vrf {vrf}"),
        }
    }

    /// If the statement itself opens a block, the line that closes it.
    pub fn closer(&self) -> Option<&'static str> {
        matches!(self, Self::Router { .. }).then_some("exit")
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "router bgp {}", self.asn)?;
        self.vrf.map_or(Ok(()), |vrf| write!(f, " vrf {vrf}"))
    }
}

impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("frr ")?;
        self.blocks().iter().try_for_each(|(opener, _)| write!(f, "{opener} > "))?;
        f.write_str(&self.line())
    }
}
