//! The objects of Octavia's and Neutron's APIs, as plain data.

mod neutron;
mod octavia;
mod tree;

pub use neutron::{FixedIp, Port, Subnet};
pub use octavia::{
    AdditionalVip, Balancer, CommonFields, Listener, Member, Monitor, ObjectKind, Operating, PROVIDERS,
    Persistence, Pool, Protocol, Provisioning, Reference, StatusUpdate,
};
pub use tree::{BalancerTree, Child, Lookup, PoolTree};
