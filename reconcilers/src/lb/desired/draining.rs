//! Lets the connections of a backend finish after it has left `vips`.
//!
//! A router undoes the NAT of a reply only if some row of its lists the sender as a backend. Without that, a
//! connection from outside would hang. So a row on the routers goes on listing the backend, under a placeholder key.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use itertools::Itertools;
use uuid::Uuid;

use super::{Health, LbKey, Mode, Planner};
use crate::lb::read::{Datapath, ListedBackends, Place, Role, Service, noted_places, placeholder_key};
use crate::openstack::{BalancerTree, Member, Protocol};

/// A backend that is no member any more is kept until its load balancer has been unchanged for this many seconds.
const REMOVED_BACKEND_SECONDS: u64 = 3600;
/// At most this many such backends are kept for one listener.
const MAX_REMOVED_BACKENDS: usize = 1000;

/// The backends that may still have connections, and get no new ones.
#[derive(Default)]
pub(crate) struct Draining<'a> {
    backends: BTreeMap<Service, Vec<SocketAddr>>,
    /// The routers of each protocol's main row.
    pub routers: BTreeMap<Protocol, Vec<&'a Datapath>>,
    /// The backends that the rows list now, those that served last coming first.
    listed: [Rc<BTreeMap<Service, ListedBackends<'a>>>; 2],
    members: BTreeSet<SocketAddr>,
    /// The addresses at which a backend that is no member may finish its connections.
    may_finish: BTreeSet<IpAddr>,
    /// The places among those at which no member is left.
    removed: BTreeSet<Place>,
}

impl Draining<'_> {
    /// Keeps what the service has listed and `serving` lacks. Returns whether there is any such backend.
    pub fn keep(&mut self, service: Service, serving: &[SocketAddr]) -> bool {
        let serving = BTreeSet::from_iter(serving);
        let before = self.listed.iter().filter_map(|listed| listed.get(&service)).flat_map(|it| &it.backends);
        let gone = before.filter(|backend| !serving.contains(backend)).unique();
        let (mut kept, others): (Vec<SocketAddr>, Vec<_>) = gone.partition(|it| self.members.contains(it));
        let may_finish = others.into_iter().filter(|it| self.may_finish.contains(&it.ip()));
        kept.extend(may_finish.take(MAX_REMOVED_BACKENDS));
        !kept.is_empty() && self.backends.insert(service, kept).is_none()
    }

    /// Returns the places of the former members that are kept for this protocol.
    pub fn places(&self, protocol: Protocol) -> BTreeSet<Place> {
        let lists = self.backends.iter().filter(|(service, _)| service.protocol == protocol);
        let kept: BTreeSet<_> = lists.flat_map(|(_, list)| list).map(SocketAddr::ip).collect();
        self.removed.iter().copied().filter(|(_, address)| kept.contains(address)).collect()
    }
}

impl<'a> Planner<'a> {
    /// Begins to collect the draining backends of a load balancer that is served.
    pub(crate) fn draining(&self, tree: &BalancerTree, health: &Health<'a>) -> Draining<'a> {
        let (inputs, nb, id) = (self.inputs, &self.inputs.nb.rows, tree.id());
        if self.mode == Mode::HandBack {
            return Draining::default();
        }
        let is_over = !tree.is_pending() && tree.age.is_some_and(|age| age >= REMOVED_BACKEND_SECONDS);
        let staying: BTreeSet<_> = tree.member_addresses().collect();
        // The router would take a backend's replies away from its own distributed floating IP.
        let may_finish = |place: &Place| {
            let mut fips = inputs.port_at(place.0, place.1).into_iter().flat_map(|it| nb.floating_ips_of(it));
            !is_over && !self.prunes() && (staying.contains(place) || !fips.any(|it| it.is_distributed()))
        };
        let places: BTreeSet<_> = nb.members_of(id).filter(may_finish).collect();
        Draining {
            listed: [health.listed.clone(), nb.listed_backends(id, |it| it == Role::Draining).into()],
            members: tree.members().map(Member::backend).collect(),
            may_finish: places.iter().map(|(_, address)| *address).collect(),
            removed: &places - &staying,
            ..Draining::default()
        }
    }

    /// Plans the draining rows, and the release of the floating IPs of the members that are `leaving` or that
    /// those rows let go. Returns the keys of the rows.
    pub(crate) fn draining_rows(
        &mut self,
        balancer: Uuid,
        draining: &Draining,
        (mut leaving, staying): (BTreeSet<Place>, &BTreeSet<Place>),
        needs: &[LbKey],
    ) -> Vec<LbKey> {
        let old = self.inputs.nb.rows.rows_of(balancer).filter(|it| it.row.role == Role::Draining);
        let mut noted = BTreeMap::<_, BTreeSet<_>>::new();
        for (protocol, row) in old.filter_map(|it| Some((it.row.protocol?, &it.row))) {
            noted.entry(protocol).or_default().extend(noted_places(&row.external_ids));
        }
        let protocols: BTreeSet<_> =
            draining.backends.keys().map(|it| it.protocol).chain(noted.keys().copied()).collect();
        let kept: BTreeSet<_> = protocols.iter().flat_map(|protocol| draining.places(*protocol)).collect();
        leaving.extend(noted.values().flatten());
        leaving.retain(|place| !staying.contains(place) && !kept.contains(place));

        let mut keys = Vec::new();
        for protocol in protocols {
            let mut row = self.helper_row(balancer, Role::Draining, protocol);
            for (service, backends) in draining.backends.iter().filter(|(it, _)| it.protocol == protocol) {
                row.vips.insert(placeholder_key(service.is_ipv6, service.port), backends.iter().join(","));
            }
            // Nothing else remembers a former member, so its note stays until its floating IP is released.
            let is_owed = |place: &&Place| {
                self.mode == Mode::Usual && leaving.contains(place) && self.awaits_release(balancer, **place)
            };
            let mut places = draining.places(protocol);
            places.extend(noted.get(&protocol).into_iter().flatten().filter(is_owed));
            row.note_places(&places);
            if !row.vips.is_empty() || !places.is_empty() {
                let routers = draining.routers.get(&protocol).into_iter().flatten().copied();
                keys.push(self.want_row(row, Vec::new(), routers, needs));
            }
        }
        self.release_floating_ips(balancer, leaving.into_iter(), &[needs, &keys].concat());
        keys
    }
}
