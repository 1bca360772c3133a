//! The objects of Octavia's and Neutron's APIs, as plain data.

mod neutron;
mod octavia;

pub use neutron::{FixedIp, Port, Subnet};
pub use octavia::{
    AdditionalVip, Balancer, BalancerTree, CommonFields, Listener, Lookup, Member, Monitor, ObjectKind,
    Operating, PROVIDERS, Persistence, Pool, PoolTree, Protocol, Provisioning, Reference, StatusUpdate,
    is_unchanged,
};
