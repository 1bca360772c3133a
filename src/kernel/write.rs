//! Makes changes in batches, and says what became of each.

use anyhow::{Context, Result, anyhow, bail};
use im::OrdSet;
use itertools::Itertools;
use nix::libc;
use reconcilers::plan::{Change, Object};
use reconcilers::state::{Dependent, HostObject};

use super::tracker::Tracker;
use super::view::Part;
use super::wire::Refusal;
use super::{kinds, rt_tables, sysctls};
use crate::backend_task::Outcomes;

/// One datagram has at most this many requests. Their errors and notifications must fit the smallest default socket
/// buffers.
const BATCH_SIZE: usize = 64;

/// The kernel gives these errors when an object is already there or already gone, but also on other occasions.
const MAYBE_ALREADY_DONE: [i32; 5] =
    [libc::EEXIST, libc::ENOENT, libc::ESRCH, libc::EADDRNOTAVAIL, libc::ENODEV];

type HostChange = Change<HostObject>;

impl Tracker {
    /// Makes the changes of a plan that knew of the dependents in `planned_with`. They are independent, so the removals
    /// of addresses go in the order that is cheapest for FRR.
    pub async fn apply(&mut self, changes: &[&HostChange], planned_with: &OrdSet<Dependent>) -> Outcomes {
        let serial = |&at: &usize| match changes[at] {
            Change::Remove(HostObject::Address(address)) => self.view.ages.serial(address).unwrap_or(0),
            _ => u64::MAX,
        };
        let order: Vec<_> = (0..changes.len()).sorted_by_cached_key(serial).collect();
        let sorted: Vec<_> = order.iter().map(|&at| changes[at]).collect();
        let results = order.into_iter().zip(self.apply_in_order(&sorted, planned_with).await);
        results.sorted_by_key(|(at, _)| *at).map(|(_, result)| result).collect()
    }

    async fn apply_in_order(
        &mut self,
        changes: &[&HostChange],
        planned_with: &OrdSet<Dependent>,
    ) -> Outcomes {
        let text = |error: anyhow::Error| format!("{error:#}");
        let mut results = Vec::with_capacity(changes.len());
        while let Some(rest) = changes.get(results.len()..).filter(|rest| !rest.is_empty()) {
            match self.apply_some(rest, planned_with).await {
                Ok(batch) => results.extend(batch.into_iter().map(|result| result.map_err(text))),
                Err(error) => results.resize(changes.len(), Err(text(error))),
            }
            if results.len() < changes.len() {
                tokio::task::yield_now().await;
            }
        }
        results
    }

    /// Makes the first few changes, at least one.
    async fn apply_some(
        &mut self,
        changes: &[&HostChange],
        planned_with: &OrdSet<Dependent>,
    ) -> Result<Vec<Result<()>>> {
        self.refresh().await.context("cannot read the kernel")?;
        let (mut results, mut requests, mut sent) = (Vec::new(), Vec::new(), Vec::new());
        for change in changes.iter().take(BATCH_SIZE) {
            // The plan could not allow for a dependent that is newer than it. The next plan sees it, and decides.
            if let Change::Remove(HostObject::Link(link)) = change
                && let Some(dependent) =
                    self.view.all_dependents().find(|it| it.device == link.name && !planned_with.contains(it))
            {
                results.push(Err(anyhow!("{dependent} would go with it, and is not ours")));
                continue;
            }
            let slot = self.view.objects.get(&change.object().key());
            // What a request would hit among unequal objects at one key depends on the requests before it.
            let is_ambiguous = slot.iter().any(|object| Some(object) != slot.first());
            let request = match (change, change.object()) {
                (Change::Add(_) | Change::Update { .. }, HostObject::Sysctl(sysctl)) => {
                    self.view.reconfigured.insert(sysctl.key.device());
                    sysctls::write(sysctl).map(|()| None)
                }
                (Change::Add(_), HostObject::TableName(name)) => {
                    self.view.stale.insert(Part::TableNames);
                    rt_tables::append(name).map(|()| None)
                }
                (Change::Remove(_), HostObject::TableName(name)) => {
                    self.view.stale.insert(Part::TableNames);
                    rt_tables::remove(name).map(|()| None)
                }
                _ => kinds::request(change, slot, &self.view.devices),
            };
            results.push(request.map(|request| {
                sent.extend(request.is_some().then_some((results.len(), *change)));
                requests.extend(request);
            }));
            if is_ambiguous {
                break;
            }
        }

        let outcomes = self.requester.execute(requests).inspect_err(|_| self.view.mark_stale())?;
        let mut refused = Vec::new();
        for ((at, change), outcome) in sent.into_iter().zip(outcomes) {
            let object = change.object();
            if let Some(refusal) = outcome {
                if MAYBE_ALREADY_DONE.contains(&refusal.code) {
                    self.view.stale.extend(Part::of(&object.key()));
                }
                refused.push((at, change, refusal));
            } else if matches!(object, HostObject::Address(_) | HostObject::NdpProxy(_)) {
                // The notification of an IPv6 address comes late, and a proxy has none.
                self.view.set(object.key(), (!change.is_removal()).then(|| object.clone()));
            }
        }
        let readable = refused.is_empty() || self.refresh().await.is_ok();
        for (at, change, refusal) in refused {
            results[at] =
                if readable { self.result_of_refusal(change, refusal) } else { Err(refusal.into()) };
        }
        Ok(results)
    }

    /// Turns a refusal into the change's result, which is a success if someone else has made the same change.
    fn result_of_refusal(&self, change: &HostChange, refusal: Refusal) -> Result<()> {
        let object = change.object();
        let slot = self.view.objects.get(&object.key());
        let done = if change.is_removal() {
            !slot.contains(object)
        } else {
            slot.iter().any(|found| object.compare(found) == reconcilers::plan::Comparison::Satisfied)
        };
        match (refusal.code, object) {
            (code, _) if done && MAYBE_ALREADY_DONE.contains(&code) => Ok(()),
            (libc::EOPNOTSUPP, HostObject::Link(link)) if slot.is_empty() => {
                bail!("{refusal}: load the kernel module for a {}", link.device)
            }
            _ => Err(anyhow!(refusal)),
        }
    }
}
