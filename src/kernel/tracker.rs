//! Keeps the view equal to the kernel: takes in notifications, and reads again whatever is stale.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nix::libc;
use reconcilers::net::Family;
use reconcilers::state::{HostObject, Route, Scope};
use rtnetlink::packet_route::RouteNetlinkMessage::{GetAddress, GetRule};
use rtnetlink::packet_route::neighbour::NeighbourFlags;
use rtnetlink::sys::Socket;

use super::devices::Devices;
use super::kinds::{address, link, neighbour, route, rule};
use super::rt_tables;
use super::socket::{self, Interrupted, Requester};
use super::view::{KernelView, Part};
use super::wire::{self, Message};

/// A refresh starts over this many times before it reports that the kernel cannot be read for now.
const MAX_ROUNDS: usize = 10;

pub struct Tracker {
    pub view: KernelView,
    pub requester: Requester,
    pub notifications: Arc<Socket>,
    buffer: Vec<u8>,
    /// These tables are read once more at the next poll, in case the kernel had not finished with them.
    recheck: BTreeSet<Part>,
}

impl Tracker {
    pub fn open(scope: Scope) -> io::Result<Self> {
        let mut view = KernelView::default();
        view.scope = scope;
        view.mark_stale();
        let (requester, notifications) = (Requester::open()?, Arc::new(socket::subscribe()?));
        Ok(Self { view, requester, notifications, buffer: Vec::new(), recheck: BTreeSet::new() })
    }

    /// Marks as stale what changes without notification.
    pub fn poll(&mut self) {
        self.view.stale.extend([Part::Proxies, Part::TableNames]);
        self.view.stale.append(&mut self.recheck);
    }

    /// Brings the view up to date. If it fails or is cancelled, what is left stays marked as stale.
    pub async fn refresh(&mut self) -> Result<()> {
        self.drain()?;
        for _ in 0..MAX_ROUNDS {
            let routes_maybe_lost = self.view.take_parts_to_recheck();
            self.view.stale.extend(&routes_maybe_lost);
            self.recheck.extend(routes_maybe_lost);
            if self.view.stale.is_empty() {
                return Ok(());
            }
            // The kernel announces that a device is down, or an IPv4 route deleted, before it drops the routes. A
            // dump of routes does not wait for it to finish.
            let has_routes = |part: &Part| matches!(part, Part::Routes | Part::Table(_) | Part::Dependents);
            if self.view.stale.iter().any(has_routes) {
                self.requester.execute(vec![link::barrier()])?;
            }
            let rule_changes = self.view.stale.contains(&Part::Rules).then_some(self.view.rule_changes);
            for part in self.view.stale.clone() {
                match self.read(part).await {
                    Ok(found) => self.view.replace(part, found),
                    // The other parts refer to the links.
                    Err(error) if error.is::<Interrupted>() && part == Part::Links => break,
                    Err(error) if error.is::<Interrupted>() => continue,
                    Err(error) => return Err(error),
                }
                self.view.stale.remove(&part);
            }
            self.drain()?;
            if rule_changes.is_some_and(|before| before != self.view.rule_changes) {
                self.view.stale.insert(Part::Rules);
            }
        }
        bail!(Interrupted)
    }

    fn drain(&mut self) -> Result<()> {
        loop {
            let fault = match socket::receive(&self.notifications, &mut self.buffer) {
                Ok(mut messages) => messages.try_for_each(|message| self.view.update(&message?)).err(),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => Some(error.into()),
                Err(error) => {
                    self.view.mark_stale();
                    return Err(error).context("cannot receive netlink notifications");
                }
            };
            if let Some(error) = fault {
                let error = format!("{error:#}");
                tracing::info!(error, "missed a kernel notification, reading everything again");
                self.view.mark_stale();
            }
        }
    }

    /// Reads one part. Objects on a device that is newer than the view are skipped, as their notifications are
    /// still queued.
    async fn read(&mut self, part: Part) -> Result<Vec<HostObject>> {
        let (requester, devices) = (&mut self.requester, &self.view.devices);
        let address = |it: &Message| Ok(address::decode(it, devices)?.try_as_object().map(Into::into));
        let rule = |it: &Message| Ok(rule::decode(it)?.map(Into::into));
        let neighbour = |it: &Message| Ok(neighbour::decode(it, devices)?.and_then(|(_, object)| object));
        let mut found: Vec<HostObject> = match part {
            Part::Links => return self.read_links().await,
            Part::Routes => return self.read_routes(None).await,
            Part::Table(table) => return self.read_routes(Some(table)).await,
            Part::Dependents => return self.view.dependents.read(requester, devices).await.map(|()| vec![]),
            Part::TableNames => return Ok(rt_tables::read()?.into_iter().map(HostObject::from).collect()),
            Part::Rules => return requester.dump(wire::dump(GetRule(Default::default())), rule).await,
            Part::Addresses => requester.dump(wire::dump(GetAddress(Default::default())), address).await?,
            Part::Neighbours => requester.dump(neighbour::dump(NeighbourFlags::empty()), neighbour).await?,
            Part::Proxies => requester.dump(neighbour::dump(NeighbourFlags::Proxy), neighbour).await?,
        };
        if part == Part::Addresses {
            self.view.ages.note_dump(&found);
        }
        // A dump repeats an entry if another is inserted before it meanwhile.
        found.sort_by_cached_key(reconcilers::plan::Object::key);
        found.dedup();
        Ok(found)
    }

    async fn read_links(&mut self) -> Result<Vec<HostObject>> {
        let payloads =
            self.requester.dump(link::dump(), |message| Ok(Some(message.payload.to_vec()))).await?;
        let mut devices = Devices::default();
        // Each device is decoded twice, because it can come before its master or its parent.
        for payload in payloads.iter().chain(&payloads) {
            let message = Message { kind: libc::RTM_NEWLINK, flags: 0, sequence: 0, payload };
            if let (index, Some(device)) = link::decode(&message, &devices, &self.view.scope)? {
                devices.set(index, Some(device));
            }
        }
        let old = std::mem::replace(&mut self.view.devices, devices);
        self.view.reconfigured.extend(old.links().chain(self.view.devices.links()).map(|link| link.name));
        let ports = self.view.devices.ports().map(HostObject::from);
        Ok(self.view.devices.links().cloned().map(HostObject::from).chain(ports).collect())
    }

    async fn read_routes(&mut self, table: Option<u32>) -> Result<Vec<HostObject>> {
        let KernelView { devices, dependents, scope, .. } = &mut self.view;
        let (mut found, mut frr) = (Vec::new(), BTreeMap::<u32, Route>::new());
        for family in Family::BOTH {
            let decode = |message: &Message| {
                // A kernel without IPv6 answers for every family instead.
                if message.payload.first().copied().and_then(wire::ip_family) != Some(family) {
                    return Ok(None);
                }
                if table.is_none() {
                    dependents.update(message)?;
                }
                match route::decode(message, devices, scope)?.try_as_object() {
                    Some(route) if table.is_some_and(|table| table != route.table) => {}
                    Some(route) if route::is_from_frr(&route) => _ = frr.entry(route.table).or_insert(route),
                    route => return Ok(route.map(HostObject::from)),
                }
                Ok(None)
            };
            found.extend(self.requester.dump(route::dump(family, table), decode).await?);
        }
        found.extend(frr.into_values().map(HostObject::from));
        Ok(found)
    }
}
