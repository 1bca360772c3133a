//! Decides which of FRR's statements a cleanup removes, besides those of the VNIs.

use super::devices::Attached;
use super::owner::{Owners, needed_by};
use crate::net::Family;
use crate::plan::Owner;
use crate::settings::Settings;
use crate::state::{Block, HostObject, Key, MapName, RouteSource, Statement, StatementKey};

impl<'a> Owners<'a> {
    fn set_statement(&mut self, statement: &Statement, owner: Owner) {
        self.set(Key::Statement(statement.key()), owner);
    }

    fn staying_statements(&self) -> impl Iterator<Item = &'a Statement> {
        self.node.host.statements().filter(|it| !self.goes(&(*it).clone().into()))
    }

    /// Decides on the instance of `bgp_vrf`, its lines, and the import from it. The default instance is the operator's.
    pub(super) fn decide_leak(&mut self, attached: &Attached) {
        let (host, &Settings { vrf, asn, .. }) = (self.node.host, self.node.settings);
        let router = host.statement(StatementKey::Router(Some(vrf)));
        // With another AS, we have never written to the instance.
        let is_operators = matches!(router, Some(Statement::Router { instance }) if instance.asn != asn);
        for statement in host.statements() {
            let needer = match *statement {
                Statement::Redistribute { instance, family, source, ref options }
                    if instance.vrf == Some(vrf) && !options.customised =>
                {
                    self.operators_address(attached, family).filter(|_| source == RouteSource::Connected)
                }
                Statement::ImportVrf { instance, family, vrf: from }
                    if instance.vrf.is_none() && from == vrf =>
                {
                    self.operators_announcement(attached, family)
                }
                _ => continue,
            };
            let owner = if is_operators { Owner::Foreign } else { needer.map_or(Owner::Ours, needed_by) };
            self.set_statement(statement, owner);
        }
        let Some(router) = router else { return };
        let id = host.statement(StatementKey::RouterId(Some(vrf)));
        if is_operators {
            self.set_statement(router, Owner::ForeignReported("its AS is not bgp_AS".into()));
            return;
        }
        let needs_instance = |it: &&Statement| match it {
            Statement::Router { .. } | Statement::RouterId { .. } | Statement::StandIn { .. } => false,
            Statement::ImportVrf { vrf: from, .. } | Statement::RoutedVni { vrf: from, .. }
                if *from == vrf =>
            {
                true
            }
            _ => it.block() == Some(Block::Router(vrf)),
        };
        let needer = self.staying_statements().find(needs_instance);
        self.set_statement(router, needer.map_or(Owner::Ours, |it| needed_by(describe(it))));
        if let Some(line @ Statement::RouterId { id, .. }) = id {
            // A new id would reset the instance's sessions, and withdraw its routes for a moment.
            let at_work = Family::BOTH.into_iter().find_map(|it| self.operators_announcement(attached, it));
            let owner = match at_work {
                Some(announcement) => needed_by(announcement),
                None if needer.is_some() && self.node.settings.router_id.or(host.router_id) != Some(*id) => {
                    Owner::Foreign
                }
                None => Owner::Ours,
            };
            self.set_statement(line, owner);
        }
    }

    /// Finds an address that the operator has in `bgp_vrf`.
    fn operators_address(&self, attached: &Attached, family: Family) -> Option<String> {
        let (host, vrf) = (self.node.host, self.node.settings.vrf);
        let devices = host.links().filter(|link| link.name == vrf || link.master == Some(vrf));
        let mut objects = devices.filter_map(|link| attached.get(&link.name)).flatten();
        let is_address = |it: &&&HostObject| matches!(it, HostObject::Address(it) if Family::of(it.address.addr()) == family);
        objects.find(is_address).filter(|_| !self.node.lacks_vrf()).map(ToString::to_string)
    }

    /// Finds something of the operator's that may reach the peers through the instance of `bgp_vrf`.
    fn operators_announcement(&self, attached: &Attached, family: Family) -> Option<String> {
        let (host, vrf) = (self.node.host, self.node.settings.vrf);
        let line = |source| host.statement(StatementKey::Redistribute(Some(vrf), family, source));
        let address = line(RouteSource::Connected).and_then(|_| self.operators_address(attached, family));
        let route = || {
            line(RouteSource::Kernel).filter(|line| line.is_customised())?;
            let mut routes = self.operators_routes_in(self.devices.vrf_table);
            routes.find(|route| Family::of(route.to.addr()) == family).map(ToString::to_string)
        };
        address
            .or_else(route)
            .or_else(|| host.statement(StatementKey::Other(Block::Router(vrf))).map(describe))
    }

    /// Decides on our route maps and prefix lists, and on the lines that only we write.
    pub(super) fn decide_policy(&mut self) {
        let host = self.node.host;
        for statement in host.statements() {
            match statement {
                Statement::StandIn { .. } | Statement::ImportMap { .. } if !statement.is_customised() => {
                    self.set_statement(statement, Owner::Ours);
                }
                // The rules keep a VNI's block without a word, since they report its device.
                Statement::Router { .. } | Statement::BridgedVni { .. }
                    if self.of(&statement.clone().into()) == Owner::Shared =>
                {
                    self.set_statement(statement, needed_by("lines of yours that use it"));
                }
                _ => {}
            }
        }
        // A line that names a map which is not defined denies every route. A `call` of such a map permits each.
        let naming = |line: &'a Statement| match line {
            Statement::Redistribute { options, .. } | Statement::ImportMap { options, .. } => {
                Some((options.named_map()?, line))
            }
            _ => None,
        };
        let named = Vec::from_iter(self.staying_statements().filter_map(naming));
        for statement in host.statements() {
            let needed_in = match statement {
                Statement::PrefixListEntry { family, .. } => Some(MapName::Kernel(*family)),
                Statement::RouteMapEntry(entry) => {
                    Some(entry.map).filter(|map| entry.is_whole_map() || matches!(map, MapName::Kernel(_)))
                }
                _ => continue,
            };
            let line = named.iter().find(|(map, _)| Some(*map) == needed_in);
            self.set_statement(statement, line.map_or(Owner::Ours, |(_, line)| needed_by(describe(line))));
        }
    }

    /// Finds a statement that stays, and that needs the VRF or the interface of this name.
    pub(super) fn statement_needing(&self, blocks: &[Block]) -> Option<String> {
        let is_only_a_name = |it: &Statement| {
            matches!(it, Statement::Vrf { .. } | Statement::KnownVrf { .. } | Statement::Interface { .. })
        };
        let inside =
            self.node.host.statements().filter(|it| it.block().is_some_and(|it| blocks.contains(&it)));
        inside.filter(|it| !is_only_a_name(it)).find(|it| !self.goes(&(*it).clone().into())).map(describe)
    }
}

/// Names a statement in a way that the operator can find it in FRR's configuration.
fn describe(statement: &Statement) -> String {
    match statement {
        Statement::Other { block: Block::Router(vrf) } => format!("your lines in the BGP instance of {vrf}"),
        Statement::Other { block: Block::Vrf(vrf) } => format!("your lines in FRR's \"vrf {vrf}\""),
        Statement::Other { block: Block::Interface(name) } => {
            format!("your lines in FRR's \"interface {name}\"")
        }
        _ if statement.is_customised() => format!("{statement}, which has options of yours"),
        _ => statement.to_string(),
    }
}
