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
pub use inputs::{ApiState, Inputs, OctaviaState, Subnets};
pub use northbound::Northbound;
pub(super) use ovn_rows::{
    AFFINITY_OPTION, Datapath, FloatingIp, OPT_IN_KEY, OvnCheck, OvnRow, RouterPort, SwitchPort,
};
pub use ovn_rows::{BalancerRow, DatapathKind, RowId, StringMap};
pub use port_marks::{OUR_PORT_OWNERS, UNCLAIMED, monitor_port_name, vip_device_id};
pub(super) use southbound::ProbeTarget;
pub use southbound::Southbound;
