//! Decides between provider networks that ask for the same VNI.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::served::Served;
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
    pub fn served_vni(&self) -> Option<(Layer, Vni)> {
        if let Some(Served::Vni { layer, vni, .. }) = self.served { Some((layer, vni)) } else { None }
    }

    pub fn knows_policy(&self) -> bool {
        self.asked.is_ok() || matches!(self.served, Some(Served::Vni { policy: Some(_), .. }))
    }

    /// Returns what the network asks for or, if that is refused, what it has now.
    fn request(&self) -> Option<Network<'a>> {
        let annotation = match (&self.asked, self.served.clone()) {
            (Ok(asked), _) => Annotation::clone(asked),
            (Err(_), Some(Served::Vni { layer, vni, policy })) => {
                Annotation { layer, vni, policy: policy.unwrap_or_default() }
            }
            (Err(_), _) => return None,
        };
        Some(Network::new(&self.provider, self.switch, annotation))
    }

    /// Returns the VNI that a network which is served asks for, if that or its type or policy is not what it has.
    pub fn asks_for_change(&self) -> Option<Vni> {
        let (asked, served) = (self.asked.as_ref().ok()?, self.served.as_ref()?);
        let has_other_policy = matches!(served, Served::Vni { policy: Some(it), .. } if *it != asked.policy);
        (self.served_vni() != Some((asked.layer, asked.vni)) || has_other_policy).then_some(asked.vni)
    }

    /// Says why the network cannot have that change. `present` are the networks that are served in the VNI now.
    pub fn obstacle_to_change<'b>(
        &self,
        present: impl Iterator<Item = &'b Self>,
        requests: &ByVni,
    ) -> Option<String>
    where
        'a: 'b,
    {
        let (asked, own) = (self.asked.as_ref().ok()?, self.request()?);
        let stays = self.served_vni() == Some((asked.layer, asked.vni));
        let present = present.filter(|other| other.switch.uuid != self.switch.uuid);
        // A newcomer cannot keep a network from changing its own VNI's policy.
        present.filter_map(Self::request).find_map(|other| own.conflict(&other)).or_else(|| {
            requests.of(self.switch, asked.vni).filter(|_| !stays).find_map(|other| own.conflict(other))
        })
    }

    /// Decides what the network gets, beside the networks that are `admitted` already. If what it asks for does not
    /// fit, the cause is left in `asked`. `is_unread` says that the host may yet tell its policy.
    pub fn admit(
        &mut self,
        db: &Northbound,
        requests: &ByVni,
        admitted: &Admitted,
        is_unread: bool,
    ) -> Option<Network<'a>> {
        let mut own = self.request()?;
        let Annotation { layer, vni, .. } = own.annotation;
        let conflict = |own: &Network| admitted.conflict(own);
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
        match admitted.first.get(&vni) {
            // The networks of a VRF have one policy.
            Some(first) => own.annotation.policy = first.annotation.policy.clone(),
            // Routes that are sent with guessed targets could land in another tenant's VRF.
            None if !self.knows_policy() && !is_unread => return None,
            None => {}
        }
        conflict(&own).is_none().then_some(own)
    }
}

/// A provider network that has a VNI, or asks for it.
#[derive(Clone)]
pub(super) struct Network<'a> {
    /// The provider network. Its `vni` is set once it is served.
    pub provider: Arc<Provider>,
    pub switch: &'a Switch,
    pub annotation: Annotation,
    /// The note to keep on its port while `annotation` is not the switch's own.
    pub record: Option<String>,
}

impl<'a> Network<'a> {
    pub fn new(provider: &Arc<Provider>, switch: &'a Switch, annotation: Annotation) -> Self {
        Self { provider: provider.clone(), switch, annotation, record: None }
    }

    /// Says why two networks cannot both have what they ask for.
    fn conflict(&self, other: &Network) -> Option<String> {
        let (own, theirs) = (&self.annotation, &other.annotation);
        let how = if own.vni != theirs.vni {
            return None;
        } else if [own.layer, theirs.layer].contains(&Layer::Bridged) {
            ""
        } else if self.provider.tag == other.provider.tag {
            ", and the same VLAN tag"
        } else if own.policy != theirs.policy {
            ", with other targets or another distinguisher"
        } else {
            return None;
        };
        Some(format!("{} has VNI {} too{how}", other.switch.name, own.vni))
    }
}

/// Networks, by the VNI that they have or ask for.
#[derive(Default)]
pub(super) struct ByVni<'a>(BTreeMap<Vni, Vec<Network<'a>>>);

impl<'a> ByVni<'a> {
    pub fn add(&mut self, member: Network<'a>) {
        self.0.entry(member.annotation.vni).or_default().push(member);
    }

    /// Lists the other networks of this VNI.
    pub fn of(&self, switch: &Switch, vni: Vni) -> impl Iterator<Item = &Network<'a>> {
        self.0.get(&vni).into_iter().flatten().filter(move |other| other.switch.uuid != switch.uuid)
    }
}

/// The networks that have their VNIs. Those of one VNI agree in type and policy, and differ in tag.
#[derive(Default)]
pub(super) struct Admitted<'a> {
    first: BTreeMap<Vni, Network<'a>>,
    by_tag: BTreeMap<(Vni, Option<u16>), Network<'a>>,
}

impl<'a> Admitted<'a> {
    pub fn add(&mut self, member: &Network<'a>) {
        let vni = member.annotation.vni;
        self.first.entry(vni).or_insert_with(|| member.clone());
        self.by_tag.insert((vni, member.provider.tag), member.clone());
    }

    /// Says why another network cannot join them.
    fn conflict(&self, new: &Network) -> Option<String> {
        let vni = new.annotation.vni;
        let mut rivals = self.first.get(&vni).into_iter().chain(self.by_tag.get(&(vni, new.provider.tag)));
        rivals.find_map(|other| new.conflict(other))
    }
}

/// Tells whether no node has a VM or a router on the network.
pub(super) fn is_unused(db: &Northbound, switch: &Switch) -> bool {
    !db.ports_of(switch).any(|port| port.kind == PortKind::Patch || !db.hosts_of(port).is_empty())
}
