//! The chassis of the cloud: which are registered, which answer, and which are drained.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::databases::Databases;
use crate::bgp::select::Chassis;
use crate::db::{Dump, Row};
use crate::drain::{Unfit, drained_in};

/// How long an ovn-controller may take to confirm `nb_cfg`. A drain with the default timeout waits as long.
const GRACE: Duration = Duration::from_secs(30);

/// How many steps of `nb_cfg` are too many to be taken for one burst.
const LONG_LAG: i64 = 10;

/// A chassis that is registered in the Southbound database.
pub(super) struct Member {
    pub chassis: Chassis,
    /// Its tunnel endpoints.
    pub endpoints: Vec<IpAddr>,
    /// By how many steps of `nb_cfg` it is behind the others, if its ovn-controller has stopped answering.
    pub silence: Option<i64>,
}

impl Member {
    /// Tells whether the chassis reaches a network that is on these physical networks. One segment is enough.
    pub fn maps(&self, physnets: &BTreeSet<Arc<str>>) -> bool {
        physnets.is_empty() || self.chassis.mappings.iter().any(|it| physnets.contains(&it.physnet))
    }
}

pub(super) struct Roster {
    /// They are in the order of their names.
    pub members: Vec<Member>,
    /// The names of the `Chassis_Private` rows that have no chassis.
    pub orphans: BTreeSet<Arc<str>>,
    /// The chassis that a group records as drained. It is `None` without the Northbound database.
    pub drained: Option<BTreeSet<Arc<str>>>,
}

/// The last `nb_cfg` that an ovn-controller has confirmed, and when it did so.
#[derive(Clone, Copy)]
struct Confirmation {
    number: i64,
    time: Duration,
}

impl Confirmation {
    fn is_old(&self, now: Duration) -> bool {
        now.saturating_sub(self.time) > GRACE
    }
}

impl Roster {
    /// `now` is the time since 1970.
    pub fn read(databases: &Databases, now: Duration) -> Self {
        let name = |row: &Row| row.text("name").cloned().unwrap_or_default();
        let confirmation = |row: &Row| Confirmation {
            number: row.integer("nb_cfg").unwrap_or(0),
            time: Duration::from_millis(row.integer("nb_cfg_timestamp").unwrap_or(0).try_into().unwrap_or(0)),
        };
        let mut confirmed: BTreeMap<_, _> =
            databases.rows("Chassis_Private").map(|row| (name(row), confirmation(row))).collect();
        let asked = databases.rows("SB_Global").find_map(|row| row.integer("nb_cfg")).unwrap_or(0);
        // After a restore, a chassis that is gone can have a higher number than was ever asked for.
        let current = confirmed.values().filter(|it| it.number <= asked);
        let newest = current.clone().map(|it| it.number).max();
        let due = current.filter(|it| it.is_old(now)).map(|it| it.number).max().unwrap_or(0);

        // The ports would cost a second parse, and say nothing of a chassis.
        let own =
            databases.southbound.tables.iter().filter(|(table, _)| ["Chassis", "Encap"].contains(table));
        let own =
            Dump { tables: own.map(|(table, rows)| (*table, rows.clone())).collect(), ..Dump::default() };
        let describe = |(chassis, row): (Chassis, &Row)| {
            let encaps = row.uuids("encaps").into_iter().filter_map(|uuid| databases.row("Encap", uuid));
            Member {
                endpoints: encaps.filter_map(|encap| encap.text("ip")?.parse().ok()).collect(),
                silence: confirmed.remove(&chassis.name).and_then(|own| silence(own, newest?, due, now)),
                chassis,
            }
        };
        let mut members: Vec<_> =
            Chassis::all_in(&own).into_iter().zip(databases.rows("Chassis")).map(describe).collect();
        members.sort_by(|a, b| a.chassis.name.cmp(&b.chassis.name));

        let records = databases.rows("HA_Chassis_Group").chain(databases.rows("Gateway_Chassis"));
        let drained = databases.northbound.is_some().then(|| records.flat_map(drained_in).collect());
        Self { members, orphans: confirmed.into_keys().collect(), drained }
    }

    pub fn get(&self, name: &str) -> Option<&Member> {
        self.members.binary_search_by(|it| (*it.chassis.name).cmp(name)).ok().map(|at| &self.members[at])
    }

    /// Says why a chassis could not take over a gateway on these physical networks, if it could not. A drained one
    /// could: it is only last in line.
    pub fn why_unfit(&self, name: &str, physnets: &BTreeSet<Arc<str>>) -> Option<Unfit> {
        match self.get(name) {
            None => Some(Unfit::NotRegistered),
            Some(member) if member.silence.is_some() => Some(Unfit::Silent),
            Some(member) if member.maps(physnets) => None,
            Some(_) => Some(Unfit::Unmapped(itertools::join(physnets, " or ").into())),
        }
    }
}

/// Returns how far a chassis is behind the `newest` number, if it has had the time to catch up. It has if it lacks the
/// number that is `due`, which is the highest that a chassis confirmed before the grace began.
///
/// Where the number is raised again and again, every other confirmation is young. OVN does not record when the earlier
/// numbers were asked for, so only the size of the lag tells that from a burst on a quiet cloud.
fn silence(own: Confirmation, newest: i64, due: i64, now: Duration) -> Option<i64> {
    let lag = newest.saturating_sub(own.number);
    (own.number < due || lag >= LONG_LAG && own.is_old(now)).then_some(lag)
}
