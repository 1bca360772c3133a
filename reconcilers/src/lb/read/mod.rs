//! What is read: OVN's rows with their indexes, and the answers of Octavia and Neutron.

mod affected;
mod common_networks;
mod external_ids;
mod helper_rows;
mod indexed;
mod inputs;
mod northbound;
mod ovn_rows;
mod port_groups;
mod services;
mod settings;
mod southbound;
mod topology;

pub use affected::affected;
pub(super) use external_ids::{
    CHECK_MONITOR_KEY, CHECK_POOL_KEY, CHECK_VIP_KEY, DISABLED_SUFFIX, ENABLED_KEY, IdsWriter,
    LISTENER_PREFIX, MONITORS_KEY, MemberEntry, OVERRIDDEN_PREFIX, POOL_PREFIX, SWITCHES_KEY, all_members,
    bracketed, child_key, frontend_addresses, json_at, keep_order, list_at, parse_address, parse_id,
    parse_mapping, pool_keys, pool_members, vips_and_ports,
};
pub use helper_rows::Role;
pub(super) use helper_rows::{BALANCER_KEY, Place, noted_places, placeholder_key};
pub(super) use indexed::{Indexed, Tag};
pub use inputs::{ApiState, Inputs, OctaviaState, Subnets};
pub use northbound::Northbound;
pub use ovn_rows::StringMap;
pub(super) use ovn_rows::{
    AFFINITY_OPTION, BalancerRow, CheckRow, Datapath, DatapathKind, FloatingIp, OPT_IN_KEY, OvnRow,
    RouterPort, RowId, SwitchPort,
};
pub(super) use port_groups::{Acl, GROUP_MARK, GroupRow, Side};
pub(super) use services::{ListedBackends, Service};
pub(super) use settings::{SETTINGS_PREFIX, Settings};
pub(super) use southbound::ProbeTarget;
pub use southbound::Southbound;
