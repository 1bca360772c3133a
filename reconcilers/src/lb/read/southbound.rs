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

/// The backends that get no traffic. A backend that has no status yet gets traffic, so it is not among them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Southbound {
    targets: Rows<ProbeTarget>,
    pub(crate) failing: Index<ProbeTarget>,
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
        let failing = row.filter(|_| table == "Service_Monitor").and_then(failure);
        self.targets.set(uuid, failing).index(&mut self.failing, |target| [target.clone()]);
    }
}

fn failure(row: &Row) -> Option<ProbeTarget> {
    row.text("status").filter(|status| &***status != "online")?;
    if row.text("type").is_some_and(|kind| &**kind != "load-balancer") {
        return None;
    }
    Some(ProbeTarget {
        switch_port: row.text("logical_port")?.clone(),
        address: parse_address(row.text("ip")?)?,
        port: row.integer("port")?.try_into().ok()?,
        protocol: row.text("protocol").map_or(Protocol::Tcp, |text| Protocol::from_column(text)),
    })
}
