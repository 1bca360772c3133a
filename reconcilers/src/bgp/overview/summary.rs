//! Puts an overview together, and gives what the command prints.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use super::databases::Databases;
use super::fabric::{self, Table, UnknownSpace};
use super::finding::Finding;
use super::roster::{Member, Roster};
use super::share::Selector;
use super::survey::Survey;
use super::{duplicates, gateways, unannounced};
use crate::bgp::pass;
use crate::bgp::select::{Origin, Reason};
use crate::db::View;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::vpn::Vni;

pub struct Overview {
    pub(super) survey: Survey,
    /// Those that lose traffic come first.
    pub findings: Vec<Finding>,
    /// Says what could not be judged.
    pub notes: Vec<String>,
}

/// Describes one chassis.
pub struct Summary<'a> {
    pub name: &'a Arc<str>,
    pub host: &'a Arc<str>,
    /// What it should announce, in the order of the prefixes. Several VNIs can have the same one.
    pub announced: &'a [(IpNet, Reason)],
    pub active_gateways: usize,
    pub standby_gateways: usize,
    /// How many of the active gateways are those of routers that are pinned here, and so can have no standby.
    pub pinned_gateways: usize,
    /// It is `None` without the Northbound database.
    pub drained: Option<bool>,
    /// Its ovn-controller is not known to have stopped answering.
    pub is_live: bool,
}

impl Overview {
    /// Works out what every chassis announces with these settings. `now` is the time since 1970.
    pub fn new(databases: &Databases, settings: &Settings, now: Duration) -> Self {
        let ovn = databases.view(pass::profile(settings).database());
        Self::of_snapshot(&Snapshot::new(View::unknown("it is not read"), ovn), databases, settings, now)
    }

    /// Does the same with other settings, and parses no row again if the driver reads the same database.
    pub(super) fn with_settings(&self, databases: &Databases, settings: &Settings, now: Duration) -> Self {
        if pass::profile(settings).database() == self.survey.profile.database() {
            Self::of_snapshot(&self.survey.snapshot, databases, settings, now)
        } else {
            Self::new(databases, settings, now)
        }
    }

    fn of_snapshot(snapshot: &Snapshot, databases: &Databases, settings: &Settings, now: Duration) -> Self {
        let (profile, roster) = (&pass::profile(settings), Roster::read(databases, now));
        let gateways = gateways::read(&snapshot.ovn, databases);
        let mut selector = Selector { snapshot, settings, profile, provider_ranges: Default::default() };
        let differing = roster.members.iter().take(if profile.is_cloud_wide { 1 } else { usize::MAX });
        let shares = differing.map(|member| selector.share_of(&member.chassis)).collect();
        let survey = Survey::new(snapshot.clone(), profile.clone(), roster, gateways, shares);

        let Survey { roster, gateways, .. } = &survey;
        let mut findings = duplicates::find(&survey);
        findings.extend(unannounced::find(&survey, databases, selector));
        findings.extend(gateways::without_standby(gateways, roster));
        findings.extend(gateways::stale_chassis(&survey));
        findings
            .extend(roster.drained.iter().flatten().map(|name| Finding::Drained { chassis: name.clone() }));
        findings.sort_by_cached_key(Finding::rank);
        let unknown = "only the Northbound database records drains; give it with --nb to see them";
        let notes = Vec::from_iter(roster.drained.is_none().then(|| unknown.to_owned()));
        Self { survey, findings, notes }
    }

    /// Adds what differs between the cloud and the fabric. Each table comes with its VNI, if the operator has named one.
    pub fn compare(&mut self, tables: &[(Option<Vni>, Table)]) -> Result<(), UnknownSpace> {
        let (findings, notes) = fabric::compare(&self.survey, tables)?;
        self.findings.extend(findings);
        self.findings.sort_by_cached_key(Finding::rank);
        self.notes.extend(notes);
        Ok(())
    }

    /// Describes every chassis that is registered, in the order of their names.
    pub fn chassis(&self) -> Vec<Summary<'_>> {
        let Survey { roster, gateways, .. } = &self.survey;
        let (mut active, mut pinned, mut standby) = (Vec::new(), Vec::new(), Vec::new());
        for gateway in gateways.values() {
            active.extend(&gateway.active);
            pinned.extend(gateway.active.as_ref().filter(|_| gateway.is_pinned));
            standby.extend(gateway.standbys());
        }
        let [active, pinned, standby] = [active, pinned, standby].map(|names| {
            let mut counts = BTreeMap::<_, usize>::new();
            names.into_iter().for_each(|name| *counts.entry(name).or_default() += 1);
            move |name| counts.get(name).copied().unwrap_or(0)
        });
        let mut all = Vec::new();
        for (at, Member { chassis, silence, .. }) in roster.members.iter().enumerate() {
            all.push(Summary {
                name: &chassis.name,
                host: &chassis.host,
                announced: &self.survey.share_at(at).announced,
                active_gateways: active(&chassis.name),
                standby_gateways: standby(&chassis.name),
                pinned_gateways: pinned(&chassis.name),
                drained: roster.drained.as_ref().map(|drained| drained.contains(&chassis.name)),
                is_live: silence.is_none(),
            });
        }
        all
    }

    /// Tells whether every chassis announces the same.
    pub fn is_cloud_wide(&self) -> bool {
        self.survey.profile.is_cloud_wide
    }

    /// Says whose an address is. The text has the names that tenants have chosen.
    pub fn describe(&self, origin: &Origin) -> String {
        self.survey.owners().describe(origin)
    }

    /// Returns the warnings that the nodes would give of OVN's rows.
    pub fn warnings(&self) -> BTreeSet<&str> {
        self.survey.shares().flat_map(|(_, share)| &share.warnings).map(String::as_str).collect()
    }
}
