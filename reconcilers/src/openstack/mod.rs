//! The objects of Octavia's and Neutron's APIs, as plain data.

mod neutron;
mod octavia;

pub use neutron::{FixedIp, Port, Subnet};
pub use octavia::{
    AdditionalVip, Balancer, Branch, Common, Kind, Listener, Member, Monitor, Operating, Persistence, Pool,
    Protocol, Provisioning, Reference, Status, Tree,
};
