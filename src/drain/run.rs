//! The rounds of one drain or undrain.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reconcilers::bgp::report::ProblemKind::{
    Annotation, FailedChange, NotAdvertised, Source, Starting, StrandedGateway,
};
use reconcilers::drain::{Cloud, Direction, Gateway, Move, Obstacle, Ranking, Request};
use reconcilers::plan::Plan;
use tokio::time::{Instant, timeout_at};

use super::databases::Databases;
use super::progress::Progress;
use crate::node::Handover;
use crate::status;

/// How long a chassis has to confirm an `nb_cfg` that was there before the command began.
const CATCH_UP: Duration = Duration::from_secs(2);
/// A question that is asked near the end of the timeout still gets this long for its answer.
const LAST_ANSWER: Duration = Duration::from_secs(10);
/// When a chassis registers, Neutron adds it to the groups in one transaction, and puts it last in another. An
/// undrain between the two would be undone, so it waits until the groups have been still for this long.
const STILLNESS: Duration = Duration::from_secs(1);
const STILLNESS_PER_GROUP: Duration = Duration::from_millis(5);

pub struct Drain<'a> {
    pub databases: Databases,
    pub request: Request,
    /// It is `None` unless the command runs on the chassis itself.
    pub node: Option<Handover<'a>>,
    /// Where the node's daemon answers.
    pub state_dir: PathBuf,
}

#[derive(Default)]
pub struct Outcome {
    /// What was committed, or in a dry run what would be.
    pub plan: Plan<Ranking>,
    pub moved: Vec<Move>,
    pub obstacles: Vec<Obstacle>,
}

/// What one round leaves for the next.
struct Rounds<'a> {
    drain: Drain<'a>,
    progress: Progress,
    timeout: Duration,
    deadline: Instant,
    outcome: Outcome,
    under_way: BTreeSet<Arc<str>>,
    has_called_roll: bool,
    has_tried_to_commit: bool,
    /// The groups that an undrain is to restore, and since when they have been like that.
    still: (Vec<Ranking>, Instant),
}

impl Drain<'_> {
    pub async fn dry_run(mut self) -> Result<Outcome> {
        let number = self.look().await?.sequence_number();
        let decision =
            self.await_answers(number, CATCH_UP, &mut Progress::new()).await?.decide(&self.request);
        Ok(Outcome { plan: decision.plan, obstacles: decision.obstacles, ..Outcome::default() })
    }

    pub async fn run(mut self, timeout: Duration) -> Result<Outcome> {
        let mut progress = Progress::new();
        let number = self.look().await?.sequence_number();
        self.await_answers(number, CATCH_UP, &mut progress).await?;
        if let Some(node) = self.node.as_mut().filter(|_| self.request.direction == Direction::Drain) {
            node.begin().await;
        }
        let rounds = Rounds {
            drain: self,
            progress,
            timeout,
            deadline: Instant::now() + timeout,
            outcome: Outcome::default(),
            under_way: BTreeSet::new(),
            has_called_roll: false,
            has_tried_to_commit: false,
            still: (Vec::new(), Instant::now()),
        };
        rounds.run().await
    }

    async fn look(&self) -> Result<Cloud> {
        self.databases.look(&self.request.chassis).await
    }

    /// Waits until the chassis that matter have confirmed this `nb_cfg`, and takes the others to be dead.
    async fn await_answers(
        &mut self,
        number: i64,
        patience: Duration,
        progress: &mut Progress,
    ) -> Result<Cloud> {
        let end = Instant::now() + patience;
        loop {
            let cloud = by(end, self.look()).await?;
            self.request.live_since = number.min(cloud.sequence_number());
            let awaited = match cloud.sequence_number() < number {
                true => Some("ovn-northd has not answered"),
                false => cloud.awaits_answers(&self.request).then_some("an ovn-controller has not answered"),
            };
            if awaited.is_none() || Instant::now() >= end {
                return Ok(cloud);
            }
            progress.waiting(awaited);
            self.databases.pause().await;
        }
    }

    /// Fails if the gateways would come to this node and not be announced.
    async fn check_announcer(&self) -> Result<()> {
        let Some(node) = self.node.as_ref().filter(|_| self.request.direction == Direction::Undrain) else {
            return Ok(());
        };
        let daemon = status::ask(std::slice::from_ref(&self.state_dir)).await?;
        let state = daemon.node.filter(|node| node.last_pass.is_some());
        let state = state.context("the daemon has made no pass yet; see \"ovn-reconciler status\"")?;
        // The other kinds may be those of load balancers, or concern single addresses.
        let is_of_node = |kind| {
            !matches!(kind, Starting | Source | FailedChange | NotAdvertised | Annotation | StrandedGateway)
        };
        let faults = daemon.problems.into_iter().filter(|it| is_of_node(it.kind)).map(|it| it.text);
        let lost = state.sources.into_iter().filter_map(|it| Some(format!("{}: {}", it.name, it.problem?)));
        if let Some(problem) = lost.chain(faults).next() {
            bail!(problem);
        }
        node.check_sessions().await
    }

    /// Lists what FRR has yet to do on this node.
    async fn ask_frr(&mut self, gateways: &[Gateway]) -> Result<Vec<Obstacle>> {
        match (&mut self.node, self.request.direction) {
            (Some(node), Direction::Drain) => node.still_announced(gateways).await,
            (Some(node), Direction::Undrain) if !gateways.is_empty() => {
                node.not_announced(&self.request.chassis, gateways).await
            }
            _ => Ok(Vec::new()),
        }
    }
}

impl Rounds<'_> {
    async fn run(mut self) -> Result<Outcome> {
        loop {
            let is_late = Instant::now() >= self.deadline;
            match by(self.deadline, self.drain.look()).await {
                Err(error) if is_late => return Err(error),
                Err(error) => self.progress.waiting([format!("{error:#}")]),
                Ok(cloud) => match self.round(&cloud, is_late).await? {
                    Some(obstacles) if is_late || obstacles.iter().all(Obstacle::stays) => {
                        return Ok(Outcome { obstacles, ..self.outcome });
                    }
                    obstacles => self.progress.waiting(obstacles.iter().flatten().filter(|it| !it.stays())),
                },
            }
            self.drain.databases.pause().await;
        }
    }

    /// Takes the next step. Returns what is in the way, or `None` if there is more to do at once.
    async fn round(&mut self, cloud: &Cloud, is_late: bool) -> Result<Option<Vec<Obstacle>>> {
        let request = &self.drain.request;
        if !self.has_called_roll && !cloud.decide(&request.trusting()).plan.actions.is_empty() {
            return self.call_roll(cloud).await.map(|()| None);
        }
        let decision = cloud.decide(request);
        let (moved, unmoved) = cloud.follow(request, &decision, &mut self.under_way);
        let gateways = cloud.gateways(request, &decision);
        let (plan, mut obstacles) = (decision.plan, decision.obstacles);
        if moved.len() > self.outcome.moved.len() && unmoved.is_empty() {
            self.progress.done("OVN has moved", moved.len(), "port");
        }
        self.outcome.moved = moved;

        if plan.actions.is_empty() && unmoved.is_empty() {
            obstacles.extend(by(self.deadline, self.drain.ask_frr(&gateways)).await.unwrap_or_else(
                |error| {
                    vec![Obstacle::Unreadable(format!("cannot tell what this node announces: {error:#}"))]
                },
            ));
        } else if plan.actions.is_empty() {
            obstacles.extend(unmoved);
        } else if let Err(error) = by(self.deadline, self.drain.check_announcer()).await {
            obstacles.push(Obstacle::CannotAnnounce(format!("{error:#}")));
        } else if is_late && self.has_tried_to_commit {
            obstacles.extend(plan.actions.into_iter().map(|action| Obstacle::Unwritten(action.subject)));
        } else {
            // However short the timeout, the priorities are written once.
            if is_late || self.is_neutron_done(cloud) {
                self.commit(cloud, plan).await?;
            }
            return Ok(None);
        }
        Ok(Some(obstacles))
    }

    /// Finds out which chassis are live. A chassis's row outlasts a killed ovn-controller, and so does its BFD, so
    /// OVN would hand a gateway to a chassis that never claims it.
    async fn call_roll(&mut self, cloud: &Cloud) -> Result<()> {
        self.has_called_roll = true;
        let (number, ops) = cloud.roll_call().context("NB_Global's nb_cfg cannot be raised; set it to 0")?;
        // If this conflicts, someone else has just raised the number, which serves as well.
        self.drain.databases.commit(ops).await?;
        self.drain.await_answers(number, (self.timeout / 2).max(CATCH_UP), &mut self.progress).await.map(drop)
    }

    fn is_neutron_done(&mut self, cloud: &Cloud) -> bool {
        let Request { direction: Direction::Undrain, chassis, .. } = &self.drain.request else { return true };
        let groups = cloud.drained_groups(chassis);
        let needed = STILLNESS + STILLNESS_PER_GROUP * u32::try_from(groups.len()).unwrap_or(u32::MAX);
        if groups != self.still.0 {
            self.still = (groups, Instant::now());
        }
        self.still.1.elapsed() >= needed
    }

    async fn commit(&mut self, cloud: &Cloud, plan: Plan<Ranking>) -> Result<()> {
        self.has_tried_to_commit = true;
        if self.drain.databases.commit(cloud.transaction(&plan)).await? {
            self.progress.done("Changed", plan.actions.len(), "group");
            self.outcome.plan.actions.extend(plan.actions);
            self.outcome.plan.reasons.extend(plan.reasons);
        }
        Ok(())
    }
}

/// Keeps a server that hangs from holding the command up for long after its timeout.
async fn by<T>(deadline: Instant, work: impl Future<Output = Result<T>>) -> Result<T> {
    let end = deadline.max(Instant::now() + LAST_ANSWER);
    timeout_at(end, work).await.ok().context("a server gave no answer in time")?
}
