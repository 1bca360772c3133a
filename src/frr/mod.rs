//! FRR's running configuration, read and written over its daemons' vty sockets.

mod addresses;
mod advertised;
mod backlog;
mod connection;
mod evpn;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod held_back;
mod mgmtd;
mod peers;
mod policy;
mod released_vnis;
mod route_maps;
mod running;
mod stand_ins;
mod static_routes;
#[cfg(test)]
mod tests;
mod version;
mod vrf_blocks;
mod vty;
mod yang;
mod zebra_routes;
mod zebra_tables;

pub use addresses::ZebraAddresses;
pub use advertised::BgpdQuery;
pub use connection::{Frr, FrrDaemon};
pub use mgmtd::{Inspection, inspect as inspect_mgmtd};
pub use peers::PeerKind;
pub use running::RunningConfig;
pub use static_routes::lines_of_old_staticd;
pub use vty::ping;
pub use zebra_tables::tables_of_default_vrf;
