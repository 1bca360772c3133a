//! What FRR would send for the simulated host's announcements, by the route maps that the host has.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use reconcilers::net::{Family, IfName, is_host};
use reconcilers::rules::Attributes;
use reconcilers::state::{HostObject, MapClause, MapName, RouteSource, Statement, StatementKey};

use crate::simulator::Node;

struct Path {
    prefix: IpNet,
    device: IfName,
    tag: u32,
    /// Its MED is always set.
    attributes: Attributes,
}

impl Node {
    /// Returns the attributes with which each prefix may leave each VRF. A prefix has several if several objects
    /// announce it.
    pub fn sent(&self) -> BTreeMap<(IpNet, IfName), BTreeSet<Attributes>> {
        let mut sent = BTreeMap::<_, BTreeSet<_>>::new();
        for (key, attributes) in self.host.objects.iter().filter_map(|object| self.sends(object)) {
            sent.entry(key).or_default().insert(attributes);
        }
        sent
    }

    fn sends(&self, object: &HostObject) -> Option<((IpNet, IfName), Attributes)> {
        let (prefix, device) = (self.announces(object)?, object.device()?);
        let (vrf, family) = (self.host.link(device)?.master?, Family::of(prefix.addr()));
        let (source, metric) = match object {
            HostObject::Route(route) => (RouteSource::Kernel, route.metric & 0xff_ffff),
            _ => (RouteSource::Connected, 0),
        };
        let attributes = Attributes { med: Some(metric), ..Attributes::default() };
        let mut path = Path { prefix, device, tag: 0, attributes };
        let line = self.host.statement(StatementKey::Redistribute(Some(vrf), family, source))?;
        let import =
            self.host.statement(StatementKey::ImportMap(family)).filter(|_| vrf == self.settings.vrf);
        for line in [line].into_iter().chain(import) {
            let (Statement::Redistribute { options, .. } | Statement::ImportMap { options, .. }) = line
            else {
                continue;
            };
            let is_denied = options.our_map().is_some_and(|map| self.apply_map(map, &mut path) != Some(true));
            // FRR does not import a route that has been prepended to already.
            let is_looped = vrf == self.settings.vrf
                && matches!(line, Statement::Redistribute { .. })
                && path.attributes.prepend.is_some();
            if is_denied || is_looped {
                return None;
            }
        }
        Some(((prefix, vrf), path.attributes))
    }

    /// Tells whether a map permits the path. Returns `None` if the map is not defined.
    fn apply_map(&self, map: MapName, path: &mut Path) -> Option<bool> {
        let entries = self.host.objects.iter().filter_map(|object| match object {
            HostObject::Statement(Statement::RouteMapEntry(entry)) if entry.map == map => Some(entry),
            _ => None,
        });
        let mut entries = entries.peekable();
        entries.peek()?;
        let holds = |clause: &MapClause| match *clause {
            MapClause::MatchInterface(device) => device == path.device,
            MapClause::MatchPrefixList(_) => is_host(path.prefix),
            MapClause::MatchMetric(metric) => Some(metric) == path.attributes.med,
            MapClause::MatchTag(tag) => tag == path.tag,
            _ => true,
        };
        let Some(entry) = entries.find(|entry| entry.clauses.iter().all(holds)) else { return Some(false) };
        let mut is_permitted = true;
        for clause in &entry.clauses {
            let set = &mut path.attributes;
            match clause {
                MapClause::AddCommunities(more) | MapClause::AddLargeCommunities(more) => {
                    set.communities.extend(more)
                }
                MapClause::SetLocalPreference(value) => set.local_preference = Some(*value),
                MapClause::SetMetric(value) => set.med = Some(*value),
                MapClause::Prepend(path) => set.prepend = Some(path.len().try_into().unwrap()),
                MapClause::SetTag(tag) => path.tag = *tag,
                MapClause::Call(other) => {
                    is_permitted =
                        MapName::parse(other).and_then(|it| self.apply_map(it, path)) != Some(false)
                }
                _ => {}
            }
        }
        Some(is_permitted)
    }
}
