//! What is read: OVN's rows with their indexes, and the answers of Octavia and Neutron.

mod affected;
pub(super) mod external_ids;
mod inputs;
mod northbound;
mod ovn_rows;
mod port_marks;
mod southbound;
mod topology;

pub use affected::affected;
pub use inputs::{Cloud, Inputs, Intent};
pub use northbound::Northbound;
pub(super) use ovn_rows::{
    AFFINITY, Datapath, FloatingIp, INVITATION, PROVIDER, RouterPort, Stored, StoredCheck, SwitchPort,
};
pub use ovn_rows::{DatapathKind, Map, Row, Slot};
pub(super) use port_marks::VIP_OWNER;
pub use port_marks::{MONITOR_OWNER, OWNERS, UNCLAIMED, monitor_port_name, vip_device};
pub use southbound::Southbound;
pub(super) use southbound::Target;
