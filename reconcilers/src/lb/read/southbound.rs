//! The results of OVN's health checks.

use std::net::IpAddr;
use std::sync::Arc;

use uuid::Uuid;

use super::parse_address;
use crate::db::{Index, Layout, Replica, Row, Rows, Table, table};
use crate::openstack::Protocol;

/// A backend as OVN probes it. Load balancers that share one share its result.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ProbeTarget {
    pub switch_port: Arc<str>,
    pub address: IpAddr,
    pub port: u16,
    pub protocol: Protocol,
}

/// The backends that have a status, each with whether it passes its check.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Southbound {
    monitors: Rows<(ProbeTarget, bool)>,
    pub(crate) results: Index<(ProbeTarget, bool)>,
}

impl Southbound {
    /// Returns whether the target passes its check, or `None` if OVN has no result for it.
    pub(crate) fn passes(&self, target: &ProbeTarget) -> Option<bool> {
        [false, true].into_iter().find(|passes| self.results.get((target.clone(), *passes)).next().is_some())
    }
}

impl Replica for Southbound {
    const LAYOUT: &'static Layout = &Layout {
        database: "OVN_Southbound",
        global: "SB_Global",
        tables: &[
            Table { name: "SB_Global", columns: &[] },
            table!("Service_Monitor" => "type", "logical_port", "ip", "port", "protocol", "status"),
        ],
    };

    fn set(&mut self, table: &str, uuid: Uuid, row: Option<&Row>) {
        let result = row.filter(|_| table == "Service_Monitor").and_then(result);
        self.monitors.set(uuid, result).index(&mut self.results, |result| [result.clone()]);
    }
}

fn result(row: &Row) -> Option<(ProbeTarget, bool)> {
    let passes = &**row.text("status")? == "online";
    if row.text("type").is_some_and(|kind| &**kind != "load-balancer") {
        return None;
    }
    let target = ProbeTarget {
        switch_port: row.text("logical_port")?.clone(),
        address: parse_address(row.text("ip")?)?,
        port: row.integer("port")?.try_into().ok()?,
        protocol: row.text("protocol").map_or(Protocol::Tcp, |text| Protocol::from_column(text)),
    };
    Some((target, passes))
}
