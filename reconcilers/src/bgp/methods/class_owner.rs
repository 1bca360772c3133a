//! Decides when the devices and route maps of classes may go. Each stays for as long as anything on the host uses it, so
//! after a reload they are removed by the plans that follow the move of the last address.

use std::collections::BTreeSet;

use super::attributes::class_at;
use super::context::HostContext;
use super::method::{in_other_use, ours_if};
use crate::bgp::classes;
use crate::net::{IfName, is_link_local};
use crate::plan::{Object, Owner};
use crate::rules::Class;
use crate::state::{HostObject, Key, Link, LinkKind, MapClause, MapEntry, MapName, Route, Statement};
use crate::vpn::Vni;

/// What the host's objects use. Finding it costs a walk through them all, so only a plan that could remove a part does.
#[derive(Default)]
pub(super) struct ClassUse {
    /// Each class comes with the VNI that has a route map of its own for it, if any.
    classes: BTreeSet<(Option<Vni>, Class)>,
    /// The classes whose dummy device has a host route, which the map for kernel routes must let pass.
    with_host_routes: BTreeSet<(Option<Vni>, Class)>,
    tags: BTreeSet<u32>,
    named_maps: BTreeSet<MapName>,
}

impl ClassUse {
    fn note(&mut self, object: &HostObject) {
        match object {
            HostObject::Address(it) if !is_link_local(it.address.addr()) => {
                self.classes.extend(classes::of_dummy(it.device))
            }
            HostObject::Route(route) if route.protocol != Route::KERNEL => {
                let of_dummy = route.device.and_then(classes::of_dummy);
                self.classes.extend(of_dummy);
                self.with_host_routes.extend(of_dummy.filter(|_| route.is_announcing()));
                self.classes.extend(route.class().map(|class| (None, class)));
            }
            HostObject::Statement(
                Statement::Redistribute { options, .. } | Statement::ImportMap { options, .. },
            ) => self.named_maps.extend(options.named_map()),
            HostObject::Statement(Statement::RouteMapEntry(entry)) => {
                let tag = |it: &MapClause| if let MapClause::SetTag(tag) = *it { Some(tag) } else { None };
                self.tags.extend(entry.clauses.iter().filter_map(tag));
            }
            _ => {}
        }
    }
}

impl HostContext<'_> {
    /// Decides whose an object is. Returns `None` if that is for the method to say.
    pub(super) fn owner_by_class(&self, object: &HostObject) -> Option<Owner> {
        let is_desired = || self.desired.objects.get(&object.key()).is_some();
        Some(match object {
            HostObject::Statement(Statement::RouteMapEntry(entry)) => {
                ours_if(is_desired() || !self.is_in_use(entry), Owner::Shared)
            }
            HostObject::Statement(Statement::StandIn { .. }) => Owner::Ours,
            HostObject::Statement(Statement::ImportMap { options, .. }) => {
                ours_if(!options.customised, Owner::Foreign)
            }
            HostObject::Link(link) => {
                let class = classes::of_dummy(link.name)?;
                // The devices of a VNI that is taken down go by that method's rules.
                let is_vni_leaving =
                    || link.master.is_none_or(|vrf| self.desired.objects.get(&Key::Link(vrf)).is_none());
                match link {
                    _ if link.device != LinkKind::Dummy || !link.is_marked() => Owner::Foreign,
                    _ if is_desired() => Owner::Ours,
                    _ if class.0.is_some() && is_vni_leaving() => return None,
                    _ if self.class_use().classes.contains(&class) => Owner::Shared,
                    _ => ours_if(!self.is_in_other_use(link), in_other_use(&self.node, link.name)),
                }
            }
            // The kernel would drop the device's routes with this address, so it goes only with the device.
            HostObject::Address(it) if is_link_local(it.address.addr()) && self.is_leaving(it.device) => {
                Owner::Shared
            }
            _ => return None,
        })
    }

    fn is_leaving(&self, device: IfName) -> bool {
        classes::of_dummy(device).is_some() && self.desired.objects.get(&Key::Link(device)).is_none()
    }

    fn is_in_other_use(&self, link: &Link) -> bool {
        let host = self.node.host;
        host.dependent_on(link.name).is_some() || host.links().any(|it| it.vlan_parent() == Some(link.name))
    }

    fn class_use(&self) -> &ClassUse {
        self.class_use.get_or_init(|| {
            let mut found = ClassUse::default();
            self.node.host.objects.iter().for_each(|object| found.note(object));
            found
        })
    }

    fn is_in_use(&self, entry @ &MapEntry { map, sequence, .. }: &MapEntry) -> bool {
        let vni = if let MapName::AttributesIn(vni) = map { Some(vni) } else { None };
        if entry.is_whole_map() {
            // A line that names a map which is not defined denies every route.
            return self.class_use().named_maps.contains(&map)
                || self.node.host.map_entries(map).nth(1).is_some();
        }
        let is_tagged =
            |it: &MapClause| matches!(it, MapClause::MatchTag(tag) if self.class_use().tags.contains(tag));
        let ClassUse { classes, with_host_routes, .. } = self.class_use();
        let used = if matches!(map, MapName::Kernel(_)) { with_host_routes } else { classes };
        entry.clauses.iter().any(is_tagged)
            || class_at(sequence).is_some_and(|class| used.contains(&(vni, class)))
    }
}
