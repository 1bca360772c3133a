//! Finds the addresses that the node announces and that the desired state lacks, and gathers what the policy needs to
//! hold or withdraw each.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use itertools::Itertools;
use uuid::Uuid;

use super::desired::{AddressKey, Departure, Desired, Mismatch};
use super::history::{History, LastPass};
use super::methods;
use super::mismatch::{Fit, known_addresses};
use super::node::Node;
use super::notice::Doubt;
use super::profile::ReaderKind;
use super::read::ask_for;
use super::select::{
    Cargo, Carrier, Case, Chassis, Exclusion, HoldCause, Outcome, Place, Reason, Role, Site, Trust, Verdict,
    Withdrawal, active_gateways, can_carry_gateways, clauses_behind, is_cut_off, ports_behind,
    unclaimed_gateways,
};
use crate::net::is_host;
use crate::settings::{TenantNetworks, Tenants};
use crate::snapshot::{Ovn, Provenance};
use crate::state::{Backend, HostObject};

type Departures = BTreeMap<AddressKey, Departure>;

/// Gives each such address its verdict, and notes them in `desired`.
pub(super) fn decide(node: &Node, history: &History, fit: Fit, desired: &mut Desired) {
    let Some(mut departures) = find(node, history, desired) else { return };
    if !departures.is_empty() {
        let mut inquiry = Inquiry::new(node, history, fit);
        inquiry.gather(&mut departures, desired);
        for (key, departure) in &mut departures {
            inquiry.judge(*key, departure, desired);
        }
    }
    let causes = departures.values().filter_map(Departure::hold).sorted().dedup().join(", and ");
    if desired.mismatch.is_none() && !causes.is_empty() {
        let why = format!("{causes}; check that ovn-controller runs and uses this database");
        desired.mismatch = Some(Mismatch { why, is_total: false });
    }
    desired.departures = Some(departures.into_iter().collect());
}

fn chassis_row(ovn: &Ovn, chassis: &Chassis) -> Option<Uuid> {
    if let Ovn::Southbound(view) = ovn { view.rows.chassis_named(&chassis.name) } else { None }
}

/// Returns the departures, without their new verdicts. Returns `None` if it is too early to tell which there are.
fn find(node: &Node, history: &History, desired: &Desired) -> Option<Departures> {
    if node.snapshot.provenance != Provenance::Current || node.host.why_unreadable(Backend::Kernel).is_some()
    {
        return None;
    }
    let is_gone = |key: &AddressKey| desired.reason_at(*key).is_none_or(|it| it.status != Outcome::Announced);
    let Some(last) = &history.last else {
        let is_loading = match desired.doubt {
            None | Some(Doubt::Mismatch(_)) => false,
            Some(Doubt::Fetching) => true,
            Some(_) => desired.addresses.is_empty(),
        };
        let keys = || methods::announcements(node, desired, is_gone);
        return (!is_loading).then(|| keys().into_iter().map(|key| (key, Departure::of(None))).collect());
    };
    let lingers = |key: &AddressKey| is_gone(key) && methods::announces(node, desired, *key);
    let mut departures: Departures =
        last.departures.clone().into_iter().filter(|(key, _)| lingers(key)).collect();
    let mut ties = BTreeMap::new();
    for (key, reason) in last.changed_in(desired).filter(|(key, _)| lingers(key)) {
        let tie = ties.entry(Carrier::of(&reason.origin)).or_insert_with_key(|it| tie(it, last, node));
        departures.insert(key, Departure { origin: Some(reason.origin.clone()), ..tie.clone() });
    }
    Some(departures)
}

/// Returns a departure with what the last pass knew of its carrier.
fn tie(carrier: &Carrier, last: &LastPass, node: &Node) -> Departure {
    let (then, now) = (&last.snapshot, &node.snapshot.ovs.rows);
    let was_plugged = |port: &Arc<str>| {
        now.is_plugged(port) || then.ovs.rows.is_plugged(port) || last.unplugged.contains(port)
    };
    let place = carrier.place(&then.ovn, node.chassis);
    Departure {
        has_standby: place.as_ref().is_some_and(|place| place.has_standby(then)),
        interfaces: place.into_iter().flat_map(|place| place.interfaces).filter(was_plugged).collect(),
        chassis_row: chassis_row(&then.ovn, node.chassis),
        ..Departure::of(None)
    }
}

/// What one pass has found out about the departures' carriers.
struct Inquiry<'a> {
    node: &'a Node<'a>,
    history: &'a History,
    fit: Fit,
    chassis_row: Option<Uuid>,
    places: BTreeMap<Carrier, Option<Place>>,
    /// These are read only for a carrier that could be held.
    cargoes: BTreeMap<Carrier, Cargo>,
    /// The provider networks' addresses, wherever they are. They are read only if the database may lack one.
    known: Option<BTreeSet<IpAddr>>,
    /// If the database lacks the port of an interface that is plugged in, the addresses that could be that port's.
    strays: BTreeSet<IpNet>,
}

impl<'a> Inquiry<'a> {
    fn new(node: &'a Node<'a>, history: &'a History, fit: Fit) -> Self {
        let (places, cargoes, strays) = Default::default();
        let chassis_row = chassis_row(&node.snapshot.ovn, node.chassis);
        Self { node, history, fit, chassis_row, places, cargoes, known: None, strays }
    }

    fn is_plugged(&self, departure: &Departure) -> bool {
        departure.interfaces.iter().any(|port| self.node.snapshot.ovs.rows.is_plugged(port))
    }

    /// Tells whether ovn-controller is taking the carrier back: it was seen unbound, it is a gateway that is not up yet,
    /// or else the chassis has registered anew and ovn-controller has not marked the interface as installed.
    fn is_returning(&self, departure: &Departure) -> bool {
        let is_installed =
            || self.node.snapshot.ovs.rows.served_ports().any(|it| departure.interfaces.contains(it));
        departure.was_unbound
            || self.place_of(departure).is_some_and(|place| place.is_starting)
            || departure.chassis_row.is_some_and(|it| Some(it) != self.chassis_row) && !is_installed()
    }

    fn place(&mut self, carrier: &Carrier) -> Option<&Place> {
        let Node { snapshot, chassis, .. } = self.node;
        self.places.entry(carrier.clone()).or_insert_with(|| carrier.place(&snapshot.ovn, chassis)).as_ref()
    }

    fn read_cargo(&mut self, carrier: &Carrier, desired: &mut Desired) {
        if self.cargoes.contains_key(carrier) {
            return;
        }
        let Node { snapshot, settings, profile, chassis, .. } = self.node;
        // An annotation exposes a router's subnets, whatever the tenant options say.
        let all = Tenants { expose: TenantNetworks::All, ..Tenants::default() };
        let tenants = if profile.reader == ReaderKind::AnnotatedRouters { &all } else { &settings.tenants };
        let (cargo, clauses) = carrier.cargo(&snapshot.ovn, chassis, tenants, &settings.rules);
        ask_for(self.node, clauses, desired);
        self.cargoes.insert(carrier.clone(), cargo);
    }

    /// Reads the database in steps. Each may ask the server for more rows, and then the later ones wait for those.
    fn gather(&mut self, departures: &mut Departures, desired: &mut Desired) {
        if self.fit == Fit::Foreign || self.node.profile.is_cloud_wide {
            return;
        }
        if departures.values().any(|it| it.origin.is_none()) {
            self.find_owners(departures, desired);
        }
        // The Southbound row of a port that has no interface here could change no verdict, so its withdrawal does not
        // wait for it. A Northbound row can leave the node's conditions while its port stays, as a migration begins.
        let Node { snapshot, chassis, .. } = self.node;
        let is_northbound = matches!(snapshot.ovn, Ovn::Northbound(_));
        let in_question = departures.values().filter_map(|it| {
            let carrier = Carrier::of(it.origin.as_ref()?);
            (is_northbound || matches!(carrier, Carrier::Gateway(_)) || self.is_plugged(it))
                .then_some(carrier)
        });
        let in_question: BTreeSet<_> = in_question.collect();
        ask_for(self.node, in_question.iter().flat_map(|it| it.clauses(&snapshot.ovn, chassis)), desired);
        if desired.doubt.is_some() {
            return;
        }
        for departure in departures.values() {
            let Some(carrier) = departure.origin.as_ref().map(Carrier::of) else { continue };
            let site = self.place(&carrier).map(|place| place.site.clone());
            if site == Some(Site::Unclaimed) || site == Some(Site::Here) && self.is_returning(departure) {
                self.read_cargo(&carrier, desired);
            }
        }
        let may_be_missing = |(key, it): (&AddressKey, &Departure)| self.gap(*key, it).is_some();
        if desired.doubt.is_none() && departures.iter().any(may_be_missing) {
            self.known = Some(known_addresses(self.node, desired));
        }
    }

    /// Finds the owners that a program which has just started cannot remember. Only a port behind an interface that
    /// is plugged in here, or a gateway that is unclaimed or not up yet, can have an address that is to be held.
    fn find_owners(&mut self, departures: &mut Departures, desired: &mut Desired) {
        let Node { snapshot, chassis, host, .. } = *self.node;
        let (ovs, ovn) = (&snapshot.ovs.rows, &snapshot.ovn);
        let site = |port: &Arc<str>| Carrier::Port(port.clone()).place(ovn, chassis).map(|place| place.site);
        let installed: BTreeSet<_> = ovs.served_ports().collect();
        let is_idle = |port: &&Arc<str>| !installed.contains(port) || site(port) != Some(Site::Here);
        let idle: BTreeSet<_> = ovs.plugged_ports().filter(is_idle).cloned().collect();
        if idle.iter().any(|port| site(port).is_none()) {
            // A VM's own addresses are those that the wiring leads to directly, and not through a router.
            let routes = host.objects.iter().filter_map(HostObject::try_as_route_ref);
            self.strays = routes
                .filter(|it| it.via.is_none() && is_host(it.to) && !it.is_announcing())
                .map(|it| it.to)
                .collect();
        }
        let (gateways, clauses) = if can_carry_gateways(ovs, host, Duration::ZERO) {
            unclaimed_gateways(ovn, chassis)
        } else {
            Default::default()
        };
        ask_for(self.node, clauses_behind(ovn, &idle).chain(clauses), desired);
        if desired.doubt.is_some() {
            return;
        }
        let ports = ports_behind(ovn, &idle).into_iter().map(Carrier::Port);
        let starting = active_gateways(ovn, chassis).into_iter().filter(|(_, place)| place.is_starting);
        let gateways = gateways.into_iter().chain(starting.map(|(id, _)| id));
        for carrier in ports.chain(gateways.map(Carrier::Gateway)) {
            let Some(place) = self.place(&carrier).cloned() else { continue };
            self.read_cargo(&carrier, desired);
            for (prefix, (origin, _)) in &self.cargoes[&carrier] {
                let same_prefix =
                    departures.range_mut((*prefix, None)..).take_while(|(key, _)| key.0 == *prefix);
                for (_, departure) in same_prefix.filter(|(_, it)| it.origin.is_none()) {
                    departure.origin = Some(origin.clone());
                    // A port that is claimed and not installed yet is one that ovn-controller is taking back.
                    departure.was_unbound = place.site == Site::Here;
                    departure.has_standby = place.has_standby(snapshot);
                    departure.interfaces =
                        place.interfaces.iter().filter(|it| ovs.is_plugged(it)).cloned().collect();
                }
            }
        }
    }

    fn place_of(&self, departure: &Departure) -> Option<&Place> {
        self.places.get(&Carrier::of(departure.origin.as_ref()?))?.as_ref()
    }

    /// Returns what would be in an address's way if its carrier were here, unless the carrier no longer has it.
    fn obstacles(&self, prefix: IpNet, departure: &Departure) -> Option<&BTreeSet<Exclusion>> {
        let origin = departure.origin.as_ref()?;
        let cargo = self.cargoes.get(&Carrier::of(origin))?;
        // A router's own address on a tenant network goes with the subnet of that interface.
        let mut subnets = successors(Some(prefix), IpNet::supernet).filter_map(|subnet| cargo.get(&subnet));
        let entry = cargo.get(&prefix).or_else(|| subnets.find(|(subnet, _)| subnet.name == origin.name));
        entry.map(|(_, obstacles)| obstacles)
    }

    /// Says why the database could lack this address although it exists.
    fn gap(&self, (prefix, _): AddressKey, departure: &Departure) -> Option<HoldCause> {
        let lacks_chassis =
            matches!(self.node.snapshot.ovn, Ovn::Southbound(_)) && self.chassis_row.is_none();
        let cause = match self.fit {
            _ if departure.was_listed => return None,
            Fit::OldCopy => HoldCause::OldCopy,
            _ if lacks_chassis => HoldCause::UnknownChassis,
            _ => return None,
        };
        let could_be_missing = match (&departure.origin, self.place_of(departure)) {
            (None, _) => self.strays.contains(&prefix),
            (Some(_), None) => true,
            (Some(origin), Some(_)) => {
                !origin.role.is_tenants() && self.obstacles(prefix, departure).is_none()
            }
        };
        could_be_missing.then_some(cause)
    }

    fn judge(&self, key @ (prefix, _): AddressKey, departure: &mut Departure, desired: &Desired) {
        let Node { snapshot, settings, host, .. } = *self.node;
        let trust = match (self.fit, &desired.doubt) {
            (Fit::Foreign, _) => Trust::Foreign,
            (_, Some(_)) => Trust::Pending,
            (_, None) => Trust::Current,
        };
        let carrier = departure.origin.as_ref().map(Carrier::of).filter(|_| !self.node.profile.is_cloud_wide);
        let (place, obstacles) = (self.place_of(departure), self.obstacles(prefix, departure));
        departure.has_standby = place.map_or(departure.has_standby, |it| it.has_standby(snapshot));
        let is_unknown = self.known.as_ref().is_some_and(|known| !known.contains(&prefix.addr()));
        let held_for = self.history.now.saturating_sub(departure.held_since.unwrap_or(self.history.now));
        let is_plugged = self.is_plugged(departure);
        let is_same_carrier =
            |it: &&Reason| carrier.as_ref().is_none_or(|own| *own == Carrier::of(&it.origin));
        let case = Case {
            trust,
            carrier: carrier.as_ref(),
            site: place.map(|place| &place.site),
            obstacles,
            outcome: desired.reason_at(key).filter(is_same_carrier).map(|reason| &reason.status),
            gap: self.gap(key, departure).filter(|_| is_unknown),
            is_unplugged: self.fit != Fit::NoSwitch && !departure.interfaces.is_empty() && !is_plugged,
            is_fenced: departure.has_standby && is_cut_off(snapshot, host),
            can_carry: match carrier {
                // A subport that has left its trunk is no longer behind the parent's interface.
                Some(Carrier::Port(_)) => {
                    let is_behind =
                        |it: &Place| it.interfaces.iter().any(|name| departure.interfaces.contains(name));
                    is_plugged && place.is_none_or(is_behind)
                }
                Some(Carrier::Gateway(_)) => {
                    can_carry_gateways(&snapshot.ovs.rows, host, held_for)
                        && !place.is_some_and(|it| it.is_outranked(&snapshot.ovs.rows))
                }
                None => true,
            },
            held: departure.hold(),
            is_returning: self.is_returning(departure),
            is_overdue: held_for >= settings.max_hold_age,
        };
        departure.verdict = match case.verdict() {
            Verdict::Withdraw(Withdrawal::AddressRemoved) => Verdict::Withdraw(
                self.tenant_cause(prefix, departure, desired).unwrap_or(Withdrawal::AddressRemoved),
            ),
            verdict => verdict,
        };
        departure.held_for = held_for;
        if let Some(cause) = departure.hold() {
            departure.was_unbound |= !matches!(cause, HoldCause::ForeignDatabase | HoldCause::OldCopy);
            departure.held_since.get_or_insert(self.history.now);
        }
        let is_followed = trust != Trust::Foreign && snapshot.ovn_staleness().is_none();
        departure.was_listed = is_followed && (departure.was_listed || obstacles.is_some());
    }

    /// Says why a gateway that is still here no longer brings a tenant's address. A pass does not read what lies behind
    /// a refused subnet, so the cause is the subnet's.
    fn tenant_cause(&self, prefix: IpNet, departure: &Departure, desired: &Desired) -> Option<Withdrawal> {
        let origin = departure.origin.as_ref().filter(|origin| origin.role.is_tenants())?;
        let mut wider =
            successors(prefix.supernet(), IpNet::supernet).filter_map(|it| desired.addresses.get(&it));
        match &wider.find(|subnet| subnet.origin.gateway == origin.gateway)?.status {
            Outcome::Announced if self.node.profile.reader == ReaderKind::Northbound => {
                return Some(Withdrawal::AnnouncedBySubnet);
            }
            Outcome::LeftOut(cause)
                if !matches!(cause, Exclusion::AnnouncedByHost | Exclusion::OnlyTenantHosts) =>
            {
                return Some(Withdrawal::Excluded(cause.clone()));
            }
            _ if origin.role != Role::TenantHost => return None,
            _ => {}
        }
        let is_in_use = match &self.node.snapshot.ovn {
            Ovn::Southbound(view) => view.rows.binding(&origin.name).map(|port| port.chassis.is_some()),
            Ovn::Northbound(view) => view.rows.port(&origin.name).map(|port| view.rows.is_in_use(port)),
        };
        match is_in_use {
            None => Some(Withdrawal::PortDeleted),
            Some(is_in_use) => (!is_in_use).then_some(Withdrawal::Excluded(Exclusion::PortDown)),
        }
    }
}
