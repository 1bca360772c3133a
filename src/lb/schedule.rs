//! Tracks which jobs are due. Each has at most one pass at a time, and its own delay after a failure.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use reconcilers::lb::Job;
use tokio::time::Instant;

use crate::backoff::Backoff;

#[derive(Default)]
pub(super) struct Schedule {
    entries: BTreeMap<Job, Entry>,
    /// The jobs that are neither running nor done, by when they are due.
    queue: BTreeSet<(Instant, Job)>,
}

struct Entry {
    /// This is `None` while the job's pass runs.
    due: Option<Instant>,
    /// True if OVN has changed under the running pass.
    again: bool,
    /// True if Octavia waits for a report, so that it must be read again.
    asked: bool,
    backoff: Backoff,
}

impl Schedule {
    fn entry(&mut self, job: Job) -> &mut Entry {
        self.entries.entry(job).or_insert_with(|| {
            let now = Instant::now();
            self.queue.insert((now, job));
            let backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
            Entry { due: Some(now), again: false, asked: false, backoff }
        })
    }

    /// Makes the job due now, even if it has just failed, because something that it depends on has changed.
    pub fn changed(&mut self, job: Job) {
        let (entry, now) = (self.entry(job), Instant::now());
        match entry.due.as_mut().map(|due| std::mem::replace(due, now)) {
            Some(due) => {
                self.queue.remove(&(due, job));
                self.queue.insert((now, job));
            }
            None => entry.again = true,
        }
    }

    /// Notes that Octavia lists the job as pending. It does so until a pass succeeds, so a delay stands.
    pub fn asked(&mut self, job: Job) {
        let entry = self.entry(job);
        entry.asked |= entry.due.is_some();
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.queue.first().map(|(due, _)| *due)
    }

    /// Takes a job that is due, and says whether Octavia asked for it.
    pub fn start(&mut self) -> Option<(Job, bool)> {
        self.next_due().filter(|due| *due <= Instant::now())?;
        let (_, job) = self.queue.pop_first()?;
        let entry = self.entries.get_mut(&job)?;
        entry.due = None;
        Some((job, std::mem::take(&mut entry.asked)))
    }

    pub fn finish(&mut self, job: Job, retry: bool) {
        let Some(entry) = self.entries.get_mut(&job).filter(|entry| retry || entry.again) else {
            self.entries.remove(&job);
            return;
        };
        let due = Instant::now() + if retry { entry.backoff.delay() } else { Duration::ZERO };
        (entry.due, entry.again) = (Some(due), false);
        // A report may have been applied and not read back.
        entry.asked |= retry;
        self.queue.insert((due, job));
    }
}
