//! What the Rust tests share. Each function panics if it cannot do its job, which fails the test.
//!
//! | Modules | Give |
//! |---|---|
//! | [`cloud`], [`simulator`], [`cases`] | A modelled cloud, a host in memory, and random cases made of both |
//! | [`lb`] | Octavia, Neutron and OVN in memory, for load balancers |
//! | [`ovsdb`], [`northd`], [`vswitchd`], [`frr`] | Real servers, in temporary directories |
//! | [`relay`], [`http`], [`pki`] | A relay that breaks connections, a scripted HTTP server, and certificates |
//! | [`process`], [`namespace`], [`wait`], [`fixtures`] | Child processes, private namespaces, waiting, and saved files |

pub mod cases;
pub mod cloud;
pub mod daemon;
pub mod fixtures;
pub mod frr;
pub mod http;
pub mod lb;
pub mod namespace;
mod neutron;
pub mod northd;
pub mod ovsdb;
pub mod pki;
pub mod process;
pub mod relay;
mod route_maps;
pub mod rules;
pub mod simulator;
pub mod vswitchd;
pub mod wait;
