//! Finds the fewest changes that turn what is observed into what is wanted.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{
    Action, Change, Comparison, Context, Inventory, Object, Owner, Plan, SkipCause, Skipped, Want, Wanted,
    order,
};

/// Compares every wanted and observed object, and returns the ordered plan.
pub fn diff<O: Object>(wanted: &Wanted<O>, observed: &Inventory<O>, context: &impl Context<O>) -> Plan<O> {
    diff_at(places(wanted, observed), wanted, context)
}

/// A key, with what is wanted and what is observed there.
type Place<'a, O> = (&'a <O as Object>::Key, Option<&'a Want<O>>, &'a [O]);

/// Lists every place that has an object, in order.
fn places<'a, O: Object>(
    wanted: &'a Wanted<O>,
    observed: &'a Inventory<O>,
) -> impl Iterator<Item = Place<'a, O>> {
    let (mut wants, mut slots) = (wanted.iter().peekable(), observed.slots().peekable());
    std::iter::from_fn(move || {
        let next = [wants.peek().map(|(key, _)| *key), slots.peek().map(|(key, _)| *key)];
        let key = next.into_iter().flatten().min()?;
        let want = wants.next_if(|(other, _)| *other == key).map(|(_, want)| want);
        Some((key, want, slots.next_if(|(other, _)| *other == key).map_or(&[][..], |(_, slot)| slot)))
    })
}

fn is_settled<O: Object>((_, want, slot): &Place<O>) -> bool {
    match (want, slot) {
        (None, []) => true,
        (Some(want), [only]) => want.object.compare(only) == Comparison::Satisfied,
        _ => false,
    }
}

/// A differ that remembers the keys at which `observed` holds anything but exactly what is `wanted`.
pub struct IncrementalDiff<O: Object> {
    wanted: Wanted<O>,
    observed: Inventory<O>,
    /// They are in order.
    keys: Vec<O::Key>,
}

impl<O: Object> Default for IncrementalDiff<O> {
    fn default() -> Self {
        Self { wanted: Wanted::default(), observed: Inventory::default(), keys: Vec::new() }
    }
}

impl<O: Object> IncrementalDiff<O> {
    /// Returns the same plan as [`diff()`]. What has not changed since the last call costs nothing.
    pub fn diff(
        &mut self,
        wanted: &Wanted<O>,
        observed: &Inventory<O>,
        context: &impl Context<O>,
    ) -> Plan<O> {
        let (mut unsettled, old_keys) = (Vec::new(), std::mem::take(&mut self.keys));
        let old = (
            std::mem::replace(&mut self.wanted, wanted.clone()),
            std::mem::replace(&mut self.observed, observed.clone()),
        );
        if old.0.is_empty() && old.1.iter().next().is_none() {
            // One walk through both costs less than a look-up for each key.
            unsettled.extend(places(wanted, observed).filter(|place| !is_settled(place)));
        } else {
            let changed = wanted.changes_since(&old.0).merge(observed.changes_since(&old.1));
            let places =
                changed.merge(&old_keys).dedup().map(|key| (key, wanted.get(key), observed.get(key)));
            unsettled.extend(places.filter(|place| !is_settled(place)));
        }
        self.keys = unsettled.iter().map(|(key, ..)| O::Key::clone(key)).collect();
        diff_at(unsettled.into_iter(), wanted, context)
    }
}

/// Plans from `places`: what is wanted and observed at each key, in order. Keys that are right may be left out.
fn diff_at<'a, O: Object>(
    places: impl Iterator<Item = Place<'a, O>>,
    wanted: &'a Wanted<O>,
    context: &'a impl Context<O>,
) -> Plan<O> {
    let mut differ = Differ { context, steps: Vec::new(), surplus: Vec::new(), plan: Plan::default() };
    for (key, want, slot) in places {
        match want {
            Some(want) => differ.compare(key, want, slot),
            None => slot.iter().for_each(|object| differ.undesired(object)),
        }
    }
    differ.rewrite_lost(wanted);
    let needs = Vec::from_iter(differ.steps.iter().map(|(_, want, _)| differ.unmet(want, wanted)));
    differ.spread_waiting(&needs);
    differ.finish(wanted, &needs)
}

/// What to do about one wanted object that is not right yet.
enum Step<'a, O> {
    Add,
    Update { from: &'a O, resets: bool },
    Recreate(&'a O),
    Wait(SkipCause<O>),
}

/// A need that is not right yet: the position of its step, or its key if it is not even wanted.
type Unmet<'a, O> = Result<usize, &'a <O as Object>::Key>;

struct Differ<'a, O: Object, C> {
    context: &'a C,
    /// They are in the order of their keys.
    steps: Vec<(&'a O::Key, &'a Want<O>, Step<'a, O>)>,
    /// The objects that are ours and not wanted.
    surplus: Vec<&'a O>,
    plan: Plan<O>,
}

impl<'a, O: Object, C: Context<O>> Differ<'a, O, C> {
    fn skipped(&self, object: &O, why: SkipCause<O>) -> Skipped<O> {
        Skipped { object: object.clone(), subject: self.context.subject(object), why }
    }

    fn undesired(&mut self, object: &'a O) {
        match self.context.owner(object) {
            Owner::Ours => self.surplus.push(object),
            Owner::ForeignReported(remark) => {
                self.plan.foreign.push(self.skipped(object, SkipCause::Kept(remark.into_owned())))
            }
            Owner::Shared | Owner::Foreign => {}
        }
    }

    fn compare(&mut self, key: &'a O::Key, want: &'a Want<O>, slot: &'a [O]) {
        let mut taken = slot.iter().position(|object| want.object.compare(object) == Comparison::Satisfied);
        if taken.is_none() {
            let step = self.step(key, want, slot);
            let waits = matches!(step, Step::Wait(_));
            taken = (!matches!(step, Step::Add)).then_some(0);
            self.steps.push((key, want, step));
            if waits {
                return;
            }
        }
        let twins = slot.iter().enumerate().filter(|(at, _)| Some(*at) != taken);
        twins.for_each(|(_, twin)| self.undesired(twin));
    }

    /// Chooses the step for a wanted object that nothing at its key satisfies.
    fn step(&self, key: &O::Key, want: &Want<O>, slot: &'a [O]) -> Step<'a, O> {
        if let Some(why) = self.context.unreadable(key) {
            return Step::Wait(SkipCause::Unavailable(why));
        }
        let Some(from) = slot.first().filter(|first| want.object.compare(first) != Comparison::Unrelated)
        else {
            return want.object.awaited().map(SkipCause::Awaited).map_or(Step::Add, Step::Wait);
        };
        let in_the_way = |other: &O| Step::Wait(SkipCause::InTheWay(other.clone().into()));
        let foreign = slot.iter().find(|o| !matches!(self.context.owner(o), Owner::Ours | Owner::Shared));
        let doubt = self.context.doubt().filter(|_| !self.context.is_repair(from, &want.object));
        match (want.object.compare(from), foreign, doubt) {
            (Comparison::Conflict(advice), ..) => {
                Step::Wait(SkipCause::Conflict { found: from.clone().into(), advice })
            }
            (_, Some(other), _) => in_the_way(other),
            (.., Some(doubt)) => Step::Wait(SkipCause::Doubt(doubt.to_string())),
            (Comparison::Recreate, ..) if self.context.owner(from) == Owner::Ours => Step::Recreate(from),
            (Comparison::Recreate, ..) => in_the_way(from),
            (fit, ..) => Step::Update { from, resets: fit == Comparison::Reset },
        }
    }

    /// Adds again the objects that will be lost when their parent is reset or recreated.
    fn rewrite_lost(&mut self, wanted: &'a Wanted<O>) {
        let wipes = |step: &Step<O>| matches!(step, Step::Recreate(_) | Step::Update { resets: true, .. });
        let wiped: BTreeSet<_> =
            self.steps.iter().filter(|(.., it)| wipes(it)).map(|(key, ..)| *key).collect();
        if wiped.is_empty() {
            return;
        }
        let is_lost =
            |want: &Want<O>| self.context.parent(&want.object).is_some_and(|it| wiped.contains(&it));
        let lost = wanted.iter().filter(|(key, want)| is_lost(want) && self.position(key).is_none());
        let lost = Vec::from_iter(lost.map(|(key, want)| (key, want, Step::Add)));
        self.steps.extend(lost);
        self.steps.sort_by_key(|(key, ..)| *key);
    }

    fn position(&self, key: &O::Key) -> Option<usize> {
        self.steps.binary_search_by_key(&key, |(key, ..)| key).ok()
    }

    /// Lists what `want` needs that is not right yet, including what its satisfied needs need in turn.
    fn unmet(&self, want: &'a Want<O>, wanted: &'a Wanted<O>) -> Vec<Unmet<'a, O>> {
        let (mut unmet, mut passed) = (Vec::new(), BTreeSet::new());
        let (mut own, mut further) = (want.needs.iter(), Vec::new());
        while let Some(need) = further.pop().or_else(|| own.next()) {
            match self.position(need).ok_or_else(|| wanted.get(need)) {
                Ok(at) => unmet.push(Ok(at)),
                Err(Some(right)) if passed.insert(need) => further.extend(&right.needs),
                Err(Some(_)) => {}
                Err(None) => unmet.push(Err(need)),
            }
        }
        unmet
    }

    /// Makes whatever needs a waiting object wait too, for the same reason. `needs` has those of each step.
    fn spread_waiting(&mut self, needs: &[Vec<Unmet<O>>]) {
        loop {
            let obstacle = |need: &Unmet<O>| match need.map(|at| &self.steps[at]) {
                Ok((.., Step::Wait(why))) => Some(why.clone()),
                Ok(_) => None,
                Err(key) => Some(SkipCause::NeedsUndesired(format!("{key:?}"))),
            };
            let active = (0..needs.len()).filter(|&at| !matches!(self.steps[at], (.., Step::Wait(_))));
            let blocked =
                Vec::from_iter(active.filter_map(|at| Some((at, needs[at].iter().find_map(obstacle)?))));
            if blocked.is_empty() {
                return;
            }
            blocked.into_iter().for_each(|(at, why)| self.steps[at].2 = Step::Wait(why));
        }
    }

    fn finish(mut self, wanted: &'a Wanted<O>, needs: &[Vec<Unmet<O>>]) -> Plan<O> {
        let mut actions = Vec::with_capacity(self.steps.len() + self.surplus.len());
        let mut push = |change, subject, after| {
            actions.push(Action { change, subject, after });
            actions.len() - 1
        };
        // This has the action that makes each step.
        let mut written = vec![None; self.steps.len()];
        for ((_, want, step), written) in self.steps.iter().zip(&mut written) {
            let (object, subject) = (want.object.clone(), want.subject.clone());
            let at = match step {
                Step::Wait(why) => {
                    self.plan.waiting.push(Skipped { object, subject, why: why.clone() });
                    continue;
                }
                Step::Add => push(Change::Add(object), subject, Vec::new()),
                Step::Update { from, .. } => {
                    push(Change::Update { from: (*from).clone(), to: object }, subject, Vec::new())
                }
                Step::Recreate(old) => {
                    let removal = push(Change::Remove((*old).clone()), subject.clone(), Vec::new());
                    push(Change::Add(object), subject, vec![removal])
                }
            };
            *written = Some(at);
        }

        let unfinished: BTreeSet<_> =
            self.plan.waiting.iter().map(|waiting| waiting.subject.clone()).collect();
        for object in self.surplus.iter().rev() {
            let subject = self.context.subject(object);
            let is_withdrawal = self.context.is_withdrawal(object);
            let reliant = self.context.relying_on(object);
            let first =
                reliant.iter().filter_map(|key| wanted.get(key)).flat_map(|want| self.unmet(want, wanted));
            let first: Option<Vec<_>> = first.map(|need| written[need.ok()?]).collect();
            let irreplaceable = first.is_none() || unfinished.contains(&subject) && !is_withdrawal;
            let doubt = self.context.hold(object, &subject);
            let hold = doubt.map(SkipCause::Doubt).or(irreplaceable.then_some(SkipCause::ReplacementWaits));
            match hold.filter(|_| !self.context.is_harmful(object)) {
                Some(why) => self.plan.held.push(self.skipped(object, why)),
                None => drop(push(Change::Remove((*object).clone()), subject, first.unwrap_or_default())),
            }
        }
        self.plan.held.reverse();

        let mut edges = self.context.order(&actions);
        for (at, needs) in written.iter().zip(needs) {
            edges.extend(needs.iter().filter_map(|need| written[need.ok()?].zip(*at)));
        }
        let (ordered, cyclic) = order::sort(actions, edges);
        self.plan.actions = ordered;
        self.plan.waiting.extend(cyclic);

        let subjects: BTreeSet<_> =
            self.plan.actions.iter().map(|a| &a.subject).dedup().chain(&unfinished).collect();
        self.plan.reasons = subjects.into_iter().map(|s| (s.clone(), self.context.reason(s))).collect();
        self.plan
    }
}
