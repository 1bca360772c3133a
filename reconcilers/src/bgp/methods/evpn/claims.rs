//! Decides between provider networks that ask for the same VNI.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::served::{self, Served};
use crate::bgp::node::Node;
use crate::bgp::select::Provider;
use crate::snapshot::nb::Switch;
use crate::snapshot::{Northbound, PortKind};
use crate::vpn::{Annotation, Layer, Vni};

/// A network whose annotations concern this mode.
pub(super) struct Claim<'a> {
    pub provider: Arc<Provider>,
    pub switch: &'a Switch,
    /// What its annotations ask for, or why they are refused.
    pub asked: Result<&'a Annotation, String>,
    /// How the node serves it now.
    pub served: Option<Served>,
}

impl<'a> Claim<'a> {
    fn served_vni(&self) -> Option<(Layer, Vni)> {
        if let Some(Served::Vni { layer, vni, .. }) = self.served { Some((layer, vni)) } else { None }
    }

    pub fn knows_policy(&self) -> bool {
        self.asked.is_ok() || matches!(self.served, Some(Served::Vni { policy: Some(_), .. }))
    }

    /// Returns what the network asks for or, if that is refused, what it has now.
    fn request(&self) -> Option<VniRequest<'a>> {
        let annotation = match (&self.asked, self.served.clone()) {
            (Ok(asked), _) => Annotation::clone(asked),
            (Err(_), Some(Served::Vni { layer, vni, policy })) => {
                Annotation { layer, vni, policy: policy.unwrap_or_default() }
            }
            (Err(_), _) => return None,
        };
        Some(VniRequest { switch: self.switch, tag: self.provider.tag, annotation })
    }

    /// Says why a network that is served cannot have the other VNI, type or policy that it asks for.
    pub fn obstacle_to_change(&self, claims: &[Self], requests: &VniRequests) -> Option<String> {
        let (asked, served) = (self.asked.as_ref().ok()?, self.served.as_ref()?);
        let stays = self.served_vni() == Some((asked.layer, asked.vni));
        if stays && !matches!(served, Served::Vni { policy: Some(policy), .. } if *policy != asked.policy) {
            return None;
        }
        let own = self.request()?;
        let present =
            claims.iter().filter(|other| other.served_vni().is_some_and(|(_, vni)| vni == asked.vni));
        let present = present.filter(|other| other.switch.uuid != self.switch.uuid);
        // A newcomer cannot keep a network from changing its own VNI's policy.
        present.filter_map(Self::request).find_map(|other| own.conflict(&other)).or_else(|| {
            requests.of(self.switch, asked.vni).filter(|_| !stays).find_map(|other| own.conflict(other))
        })
    }

    /// Decides what the network gets, beside the networks that are `admitted` already. If what it asks for does not
    /// fit, the cause is left in `asked`.
    pub fn admit(
        &mut self,
        node: &Node,
        db: &Northbound,
        requests: &VniRequests,
        admitted: &BTreeMap<Vni, Vec<VniRequest>>,
    ) -> Option<VniRequest<'a>> {
        let mut own = self.request()?;
        let Annotation { layer, vni, .. } = own.annotation;
        let earlier = admitted.get(&vni).map_or(&[][..], Vec::as_slice);
        let conflict = |own: &VniRequest| earlier.iter().find_map(|other| own.conflict(other));
        // Two segments must never be bridged together. Choosing between them by name is not safe, because another
        // node may be serving the other one.
        let is_contested = self.served.is_none() && layer == Layer::Bridged;
        let equal = (requests.of(self.switch, vni).filter(|_| is_contested))
            .find(|other| !is_unused(db, other.switch) || is_unused(db, self.switch));
        match (conflict(&own).or_else(|| own.conflict(equal?)), &self.asked) {
            (None, Ok(_)) => return Some(own),
            (Some(why), Ok(_)) => self.asked = Err(why),
            (_, Err(_)) => {}
        }
        if self.served_vni() != Some((layer, vni)) {
            return None;
        }
        match earlier.first() {
            // The networks of a VRF have one policy.
            Some(first) => own.annotation.policy = first.annotation.policy.clone(),
            // Routes that are sent with guessed targets could land in another tenant's VRF.
            None if !self.knows_policy() && !served::is_unread(node.host) => return None,
            None => {}
        }
        conflict(&own).is_none().then_some(own)
    }
}

/// A network that has a VNI, or asks for it.
pub(super) struct VniRequest<'a> {
    pub switch: &'a Switch,
    pub tag: Option<u16>,
    pub annotation: Annotation,
}

impl VniRequest<'_> {
    /// Says why two networks cannot both have what they ask for.
    fn conflict(&self, other: &VniRequest) -> Option<String> {
        let (own, theirs) = (&self.annotation, &other.annotation);
        let how = if own.vni != theirs.vni {
            return None;
        } else if [own.layer, theirs.layer].contains(&Layer::Bridged) {
            ""
        } else if self.tag == other.tag {
            ", and the same VLAN tag"
        } else if own.policy != theirs.policy {
            ", with other targets or another distinguisher"
        } else {
            return None;
        };
        Some(format!("{} has VNI {} too{how}", other.switch.name, own.vni))
    }
}

/// Every valid annotation of a provider network, whichever method it is for.
#[derive(Default)]
pub(super) struct VniRequests<'a>(BTreeMap<Vni, Vec<VniRequest<'a>>>);

impl<'a> VniRequests<'a> {
    pub fn add(&mut self, member: VniRequest<'a>) {
        self.0.entry(member.annotation.vni).or_default().push(member);
    }

    /// Lists the other networks that ask for this VNI.
    pub fn of(&self, switch: &Switch, vni: Vni) -> impl Iterator<Item = &VniRequest<'a>> {
        self.0.get(&vni).into_iter().flatten().filter(move |other| other.switch.uuid != switch.uuid)
    }
}

/// Tells whether no node has a VM or a router on the network.
pub(super) fn is_unused(db: &Northbound, switch: &Switch) -> bool {
    !db.ports_of(switch).any(|port| port.kind == PortKind::Patch || !db.hosts_of(port).is_empty())
}
