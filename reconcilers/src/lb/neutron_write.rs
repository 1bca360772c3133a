//! Decides what is believed after a write to Neutron, and whether the pass goes on.

use uuid::Uuid;

use super::believed::ApiCache;
use super::desired::LbObject;
use crate::openstack::Port;
use crate::plan::Change;

/// The way in which a write to Neutron has failed.
#[derive(Clone, Copy, Debug)]
pub enum WriteFailure<'a> {
    /// Neutron has understood the request and will not do it. That includes its own "not found".
    Refused {
        why: &'a str,
        is_not_found: bool,
    },
    /// Other requests are bound to fail as well.
    Outage,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteVerdict {
    Done,
    /// The change was not made, and the pass goes on without it.
    GivenUp,
    Retry,
}

impl ApiCache {
    /// Drops a port that is about to be deleted, so that no other pass starts to use it.
    pub fn begin_write(&mut self, balancer: Uuid, change: &Change<LbObject>) {
        if let Change::Remove(LbObject::Port(port)) = change {
            self.replace_port(balancer, port, None);
        }
    }

    /// Notes how a write has ended. A port that was made or changed comes with its result.
    pub fn end_write(
        &mut self,
        balancer: Uuid,
        change: &Change<LbObject>,
        result: Result<Option<&Port>, WriteFailure>,
    ) -> WriteVerdict {
        use WriteFailure::{Outage, Refused};
        match (change, result) {
            // Waiting would lock the load balancer for good. The audits find the port and report it.
            (Change::Remove(_), Err(Refused { .. })) => WriteVerdict::GivenUp,
            (Change::Remove(LbObject::Port(port)), Err(_)) => {
                self.replace_port(balancer, port, Some(port.clone()));
                WriteVerdict::Retry
            }
            (Change::Add(LbObject::Port(port)), Err(Refused { why, .. })) => {
                self.note_refusal(port, why);
                WriteVerdict::GivenUp
            }
            (Change::Add(LbObject::Port(port)), Ok(written))
            | (Change::Update { to: LbObject::Port(port), .. }, Ok(written)) => {
                self.replace_port(balancer, port, written.cloned());
                WriteVerdict::Done
            }
            (Change::Update { to: LbObject::Port(port), .. }, Err(Refused { is_not_found: true, .. })) => {
                self.replace_port(balancer, port, None);
                WriteVerdict::Done
            }
            (_, Err(Outage)) => WriteVerdict::Retry,
            // A floating IP that stays centralised still works, so Neutron is asked only once.
            (Change::Add(LbObject::Refresh { floating_ip, .. }), result) => {
                self.note_refresh(balancer, *floating_ip);
                if result.is_ok() { WriteVerdict::Done } else { WriteVerdict::GivenUp }
            }
            (_, Ok(_)) => WriteVerdict::Done,
            (_, Err(_)) => WriteVerdict::Retry,
        }
    }
}
