//! The queue and the thread in front of each destination.
//!
//! A failover logs tens of thousands of lines faster than the journal takes them, so a destination that works may
//! fall far behind. One that is stuck keeps only a short queue.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use tracing::Level;

use super::destination::{Destination, Format};
use super::line::LogLine;

/// This is room for some 150,000 lines, or for half as many in the journal's form.
pub(super) const MAX_QUEUE_BYTES: usize = 32 << 20;
pub(super) const STUCK_QUEUE_BYTES: usize = 1 << 20;
/// A destination is stuck once a single write has taken this long.
pub(super) const STUCK_AFTER: Duration = Duration::from_secs(10);
/// The exit waits this long for a single write.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);
/// A pipe takes this much in one piece, so that no other writer's text lands inside a line.
const BATCH_BYTES: usize = nix::libc::PIPE_BUF;
/// Having caught up, the thread rests for this long, so that the lines of a burst share their writes.
const REST: Duration = Duration::from_millis(2);

/// Whole lines, which are written together.
#[derive(Default)]
struct Batch {
    text: String,
    lines: usize,
}

#[derive(Default)]
struct Queue {
    batches: VecDeque<Batch>,
    bytes: usize,
    /// This counts the lines that were lost and that no notice has reported yet.
    lost: usize,
    writing_since: Option<Instant>,
    /// This counts the lines of the write that is under way, and the lost ones that it reports.
    writing: usize,
    /// The thread waits to be told of more lines.
    is_asleep: bool,
    is_closed: bool,
}

impl Queue {
    fn push(&mut self, line: &str) {
        if self.bytes + line.len() > MAX_QUEUE_BYTES {
            self.lost += 1;
            return;
        }
        self.bytes += line.len();
        match self.batches.back_mut().filter(|batch| batch.text.len() + line.len() <= BATCH_BYTES) {
            Some(batch) => {
                batch.text += line;
                batch.lines += 1;
            }
            None => {
                self.batches.push_back(Batch { text: String::with_capacity(BATCH_BYTES) + line, lines: 1 })
            }
        }
    }

    fn pop(&mut self) -> Option<Batch> {
        self.batches.pop_front().inspect(|batch| self.bytes -= batch.text.len())
    }

    /// Drops the oldest lines, if the destination is stuck.
    fn shed(&mut self, now: Instant) {
        if self.writing_since.is_some_and(|since| since + STUCK_AFTER <= now) {
            while self.bytes > STUCK_QUEUE_BYTES
                && let Some(batch) = self.pop()
            {
                self.lost += batch.lines;
            }
        }
    }
}

struct Shared {
    format: Format,
    queue: Mutex<Queue>,
    has_work: Condvar,
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = self.queue();
        change(&mut queue);
        if std::mem::take(&mut queue.is_asleep) {
            drop(queue);
            self.has_work.notify_one();
        }
    }

    /// Waits for a batch, and returns it with the count of lost lines. Returns `None` once all is done.
    fn next_batch(&self) -> Option<(Batch, usize)> {
        let mut queue = self.queue();
        while queue.batches.is_empty() && !queue.is_closed {
            queue.is_asleep = true;
            queue = self.has_work.wait(queue).unwrap_or_else(PoisonError::into_inner);
        }
        let batch = queue.pop()?;
        queue.writing_since = Some(Instant::now());
        queue.writing = batch.lines + queue.lost;
        Some((batch, std::mem::take(&mut queue.lost)))
    }

    fn write_all(&self, mut destination: Destination) {
        while let Some((batch, mut lost)) = self.next_batch() {
            if lost > 0 {
                let notice =
                    LogLine::new(Level::WARN, "log lines were lost: the destination was slow, full or away");
                if destination.write(&(self.format)(&notice.with("lost", lost))) == 0 {
                    lost = 0;
                }
            }
            lost += destination.write(&batch.text);
            let mut queue = self.queue();
            queue.lost += lost;
            (queue.writing_since, queue.writing) = (None, 0);
            if queue.batches.len() <= 1 {
                drop(queue);
                thread::sleep(REST);
            }
        }
    }
}

/// Queues lines for one destination's thread, which empties the queue and ends when this is dropped.
pub(super) struct Sink(Arc<Shared>);

impl Sink {
    pub fn start(destination: Destination, json: bool) -> io::Result<Self> {
        let format = destination.format(json);
        let shared = Arc::new(Shared { format, queue: Mutex::default(), has_work: Condvar::new() });
        let sink = Self(Arc::clone(&shared));
        thread::Builder::new().name("log".into()).spawn(move || shared.write_all(destination))?;
        Ok(sink)
    }

    /// Queues the line, or counts it as lost. It never waits for the destination.
    pub fn send(&self, record: &LogLine) {
        let line = (self.0.format)(record);
        self.0.change(|queue| queue.push(&line));
    }

    /// Gives back most of the queue's memory, if the destination is stuck.
    pub fn shed(&self, now: Instant) {
        self.0.queue().shed(now);
    }

    pub fn backlog(&self) -> Backlog {
        Backlog(Arc::downgrade(&self.0))
    }
}

/// The lines that a sink has yet to write, even after the sink was dropped.
#[derive(Clone)]
pub(super) struct Backlog(Weak<Shared>);

impl Backlog {
    pub fn has_ended(&self) -> bool {
        self.0.strong_count() == 0
    }

    /// Waits until all is written, and tells whether it is. It gives up at the deadline, or when a write hangs.
    pub fn flush(&self, deadline: Instant) -> bool {
        let Some(shared) = self.0.upgrade() else { return true };
        // An empty batch has the count of lost lines written. The thread of a closed queue may have ended.
        shared.change(|queue| queue.batches.extend((!queue.is_closed).then(Batch::default)));
        loop {
            let queue = shared.queue();
            match queue.writing_since {
                None if queue.batches.is_empty() => return true,
                Some(since) if since.elapsed() >= FLUSH_PATIENCE => return false,
                _ if Instant::now() >= deadline => return false,
                _ => drop(queue),
            }
            thread::sleep(REST);
        }
    }

    /// Empties the queue. Returns the count of the lines that are neither written nor reported as lost.
    pub fn abandon(&self) -> usize {
        let Some(shared) = self.0.upgrade() else { return 0 };
        let queue = &mut *shared.queue();
        let queued: usize = std::iter::from_fn(|| queue.pop()).map(|batch| batch.lines).sum();
        queued + queue.writing + std::mem::take(&mut queue.lost)
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.shed(Instant::now());
        self.0.change(|queue| queue.is_closed = true);
    }
}
