//! Keeps the view equal to the kernel: takes in notifications, and reads again whatever is stale.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nix::libc;
use reconcilers::net::Family;
use reconcilers::state::{HostObject, Route, Scope};
use rtnetlink::packet_route::RouteNetlinkMessage::{GetAddress, GetNeighbour, GetRule};
use rtnetlink::sys::Socket;

use super::devices::Devices;
use super::kinds::{Decoded, address, link, neighbour, route, rule};
use super::rt_tables;
use super::socket::{self, Interrupted, ReceiveBuffer, Requester};
use super::view::{KernelView, Part};
use super::wire::Message;

/// A refresh starts over this many times before it reports that the kernel cannot be read for now.
const MAX_ROUNDS: usize = 10;

pub struct Tracker {
    pub view: KernelView,
    pub requester: Requester,
    pub notifications: Arc<Socket>,
    buffer: ReceiveBuffer,
    /// These tables are read once more at the next poll, in case the kernel had not finished with them.
    recheck: BTreeSet<Part>,
}

impl Tracker {
    pub fn open(scope: Scope) -> io::Result<Self> {
        let mut view = KernelView::default();
        view.scope = scope;
        view.mark_stale();
        let (requester, notifications) = (Requester::open()?, Arc::new(socket::subscribe()?));
        Ok(Self { view, requester, notifications, buffer: ReceiveBuffer::new(), recheck: BTreeSet::new() })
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
            if self
                .view
                .stale
                .iter()
                .any(|part| matches!(part, Part::Routes | Part::Table(_) | Part::Dependents))
            {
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
            let fault = match self.buffer.receive(&self.notifications) {
                Ok(mut messages) => messages.try_for_each(|message| self.view.update(&message?)).err(),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => Some(error.into()),
                Err(error) => {
                    self.view.mark_stale();
                    return Err(error).context("cannot receive netlink notifications");
                }
            };
            if let Some(error) = fault {
                tracing::info!(
                    error = format!("{error:#}"),
                    "missed a kernel notification, reading everything again"
                );
                self.view.mark_stale();
            }
        }
    }

    /// Reads one part. Objects on a device that is newer than the view are skipped, as their notifications are
    /// still queued.
    async fn read(&mut self, part: Part) -> Result<Vec<HostObject>> {
        let (requester, devices) = (&mut self.requester, &self.view.devices);
        let mut found = Vec::new();
        match part {
            Part::Links => return self.read_links().await,
            Part::Routes => return self.read_routes(None).await,
            Part::Table(table) => return self.read_routes(Some(table)).await,
            Part::Dependents => self.view.dependents.read(requester, devices).await?,
            Part::TableNames => return Ok(rt_tables::read()?.into_iter().map(HostObject::from).collect()),
            Part::Addresses => {
                let each = |message: &Message| {
                    if let Decoded::Object(address) = address::decode(message, devices)? {
                        found.push(address.into());
                    }
                    Ok(())
                };
                requester.dump(GetAddress(Default::default()), each).await?;
            }
            Part::Rules => {
                let each =
                    |message: &Message| rule::decode(message).map(|rule| found.extend(rule.map(Into::into)));
                requester.dump(GetRule(Default::default()), each).await?;
            }
            Part::Neighbours | Part::Proxies => {
                let each = |message: &Message| {
                    if let Decoded::Object((_, object)) = neighbour::decode(message, devices)? {
                        found.extend(object);
                    }
                    Ok(())
                };
                let proxies = part == Part::Proxies;
                let request =
                    if proxies { neighbour::dump_proxies() } else { GetNeighbour(Default::default()) };
                requester.dump(request, each).await?;
            }
        }
        if part != Part::Rules {
            // A dump repeats an entry if another is inserted before it meanwhile.
            found.sort_by_cached_key(reconcilers::plan::Object::key);
            found.dedup();
        }
        Ok(found)
    }

    async fn read_links(&mut self) -> Result<Vec<HostObject>> {
        let mut payloads = Vec::new();
        let each = |message: &Message| {
            payloads.push(message.payload.to_vec());
            Ok(())
        };
        self.requester.dump(link::dump(), each).await?;
        let mut devices = Devices::default();
        // Each device is decoded twice, because it can come before its master or its parent.
        for payload in payloads.iter().chain(&payloads) {
            let message = Message { kind: libc::RTM_NEWLINK, flags: 0, sequence: 0, payload };
            if let Some((index, device)) = link::decode(&message, &devices, &self.view.scope)? {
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
        let mut each = |message: &Message| {
            if table.is_none() {
                dependents.update(message)?;
            }
            match route::decode(message, devices, scope)? {
                Decoded::Object(route) if table.is_some_and(|table| table != route.table) => {}
                Decoded::Object(route) if route::is_from_frr(&route) => {
                    frr.entry(route.table).or_insert(route);
                }
                Decoded::Object(route) => found.push(route.into()),
                Decoded::Irrelevant | Decoded::UnknownDevice => {}
            }
            Ok(())
        };
        for family in Family::BOTH {
            // A kernel without IPv6 answers for every family instead.
            let asked = |message: &Message| message.payload.first().copied().and_then(super::wire::ip_family);
            let of_family =
                |message: &Message| if asked(message) == Some(family) { each(message) } else { Ok(()) };
            self.requester.dump(route::dump(family, table), of_family).await?;
        }
        found.extend(frr.into_values().map(HostObject::from));
        Ok(found)
    }
}
