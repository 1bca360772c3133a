//! Finds the fewest changes that turn what is observed into what is wanted.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Action, Change, Comparison, Context, Inventory, Object, Owner, Plan, SkipCause, Skipped, Want, Wanted,
    order,
};

/// Compares every wanted and observed object, and returns the ordered plan.
pub fn diff<O: Object>(wanted: &Wanted<O>, observed: &Inventory<O>, context: &impl Context<O>) -> Plan<O> {
    let (mut wants, mut slots) = (wanted.iter().peekable(), observed.slots().peekable());
    let places = std::iter::from_fn(|| {
        let next = [wants.peek().map(|(key, _)| *key), slots.peek().map(|(key, _)| *key)];
        let key = next.into_iter().flatten().min()?;
        let want = wants.next_if(|(other, _)| *other == key).map(|(_, want)| want);
        Some((key, want, slots.next_if(|(other, _)| *other == key).map_or(&[][..], |(_, slot)| slot)))
    });
    diff_at(places, wanted, context)
}

/// A differ that remembers the keys at which `observed` holds anything but exactly what is `wanted`.
pub struct IncrementalDiff<O: Object> {
    wanted: Wanted<O>,
    observed: Inventory<O>,
    keys: BTreeSet<O::Key>,
}

impl<O: Object> Default for IncrementalDiff<O> {
    fn default() -> Self {
        Self { wanted: Wanted::default(), observed: Inventory::default(), keys: BTreeSet::new() }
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
        for key in wanted.changes_since(&self.wanted).chain(observed.changes_since(&self.observed)) {
            let is_settled = match (wanted.get(key), observed.get(key)) {
                (None, []) => true,
                (Some(want), [only]) => want.object.compare(only) == Comparison::Satisfied,
                _ => false,
            };
            if is_settled {
                self.keys.remove(key);
            } else {
                self.keys.insert(key.clone());
            }
        }
        (self.wanted, self.observed) = (wanted.clone(), observed.clone());
        diff_at(self.keys.iter().map(|key| (key, wanted.get(key), observed.get(key))), wanted, context)
    }
}

/// Plans from `places`: what is wanted and observed at each key, in order. Keys that are right may be left out.
fn diff_at<'a, O: Object>(
    places: impl Iterator<Item = (&'a O::Key, Option<&'a Want<O>>, &'a [O])>,
    wanted: &'a Wanted<O>,
    context: &'a impl Context<O>,
) -> Plan<O> {
    let mut differ = Differ { context, steps: BTreeMap::new(), surplus: Vec::new(), plan: Plan::default() };
    for (key, want, slot) in places {
        match want {
            Some(want) => differ.compare(key, want, slot),
            None => slot.iter().for_each(|object| differ.undesired(object)),
        }
    }
    differ.rewrite_lost(wanted);
    differ.spread_waiting(wanted);
    differ.finish(wanted)
}

/// What to do about one wanted object that is not right yet.
enum Step<'a, O> {
    Add,
    Update { from: &'a O, resets: bool },
    Recreate(&'a O),
    Wait(SkipCause<O>),
}

struct Differ<'a, O: Object, C> {
    context: &'a C,
    steps: BTreeMap<&'a O::Key, (&'a Want<O>, Step<'a, O>)>,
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
            self.steps.insert(key, (want, step));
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
            self.steps.iter().filter(|(_, (_, s))| wipes(s)).map(|(key, _)| *key).collect();
        if wiped.is_empty() {
            return;
        }
        for (key, want) in wanted.iter() {
            if self.context.parent(&want.object).is_some_and(|base| wiped.contains(&base)) {
                self.steps.entry(key).or_insert((want, Step::Add));
            }
        }
    }

    /// Lists what `want` needs that is not right yet, including what its satisfied needs need in turn.
    fn unmet(&self, want: &'a Want<O>, wanted: &'a Wanted<O>) -> Vec<&'a O::Key> {
        let (mut unmet, mut passed) = (Vec::new(), BTreeSet::new());
        let mut queue: Vec<_> = want.needs.iter().rev().collect();
        while let Some(need) = queue.pop() {
            match (!self.steps.contains_key(need)).then(|| wanted.get(need)).flatten() {
                Some(right) if passed.insert(need) => queue.extend(&right.needs),
                Some(_) => {}
                None => unmet.push(need),
            }
        }
        unmet
    }

    /// Makes whatever needs a waiting object wait too, for the same reason.
    fn spread_waiting(&mut self, wanted: &'a Wanted<O>) {
        loop {
            let obstacle = |need: &O::Key| match self.steps.get(need) {
                Some((_, Step::Wait(why))) => Some(why.clone()),
                Some(_) => None,
                None => Some(SkipCause::NeedsUndesired(format!("{need:?}"))),
            };
            let blocked: Vec<_> = (self.steps.iter())
                .filter(|(_, (_, step))| !matches!(step, Step::Wait(_)))
                .filter_map(|(key, (want, _))| {
                    Some((*key, *want, self.unmet(want, wanted).into_iter().find_map(obstacle)?))
                })
                .collect();
            if blocked.is_empty() {
                return;
            }
            self.steps.extend(blocked.into_iter().map(|(key, want, why)| (key, (want, Step::Wait(why)))));
        }
    }

    fn finish(mut self, wanted: &'a Wanted<O>) -> Plan<O> {
        let mut actions = Vec::new();
        let mut push = |change, subject, after| {
            actions.push(Action { change, subject, after });
            actions.len() - 1
        };
        let mut written = BTreeMap::new();
        for (key, (want, step)) in &self.steps {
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
            written.insert(*key, (at, *want));
        }

        let unfinished: BTreeSet<_> =
            self.plan.waiting.iter().map(|waiting| waiting.subject.clone()).collect();
        for object in self.surplus.iter().rev() {
            let subject = self.context.subject(object);
            let is_withdrawal = self.context.is_withdrawal(object);
            let reliant = self.context.relying_on(object);
            let first =
                reliant.iter().filter_map(|key| wanted.get(key)).flat_map(|want| self.unmet(want, wanted));
            let first: Option<Vec<_>> = first.map(|need| written.get(need).map(|(at, _)| *at)).collect();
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
        for (at, want) in written.values() {
            edges.extend(
                self.unmet(want, wanted).into_iter().filter_map(|need| Some((written.get(need)?.0, *at))),
            );
        }
        let (ordered, cyclic) = order::sort(actions, edges);
        self.plan.actions = ordered;
        self.plan.waiting.extend(cyclic);

        let subjects: BTreeSet<_> = self.plan.actions.iter().map(|a| &a.subject).chain(&unfinished).collect();
        self.plan.reasons = subjects.into_iter().map(|s| (s.clone(), self.context.reason(s))).collect();
        self.plan
    }
}
