//! Laws of reading: whatever the APIs leave out, hide or answer late, what is believed leads to a safe plan.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use reconcilers::db::Uuid;
use reconcilers::lb::{
    self, Answer, Answers, ApiCache, ApiState, Inputs, Job, LbObject, Planner, Query, Unfinished,
    WriteFailure, WriteVerdict, plan_all,
};
use reconcilers::openstack::{BalancerTree, Child, Lookup, ObjectKind, Port};
use reconcilers::plan::{Change, Plan, Style};
use serde_json::{Value, from_value};
use testkit::cases::Reached;
use testkit::lb::{World, id, plan_one};

use crate::histories::{CREATIONS, REQUESTS, after, events, events_of, for_seeds, happen};

const HOUR: u64 = 3600;

/// Octavia and Neutron over a world, with the ways in which real ones mislead.
#[derive(Clone)]
struct Apis<'a> {
    world: &'a World,
    /// These objects are left out of lists, and shown to whoever asks for their ids.
    unlisted: BTreeSet<Uuid>,
    /// These ports and subnets are in a project that the account may not see.
    hidden: BTreeSet<Uuid>,
    /// Octavia fails for these load balancers.
    unreadable: BTreeSet<Uuid>,
    /// Octavia has these load balancers for another provider.
    of_other_provider: BTreeSet<Uuid>,
    port_age: Option<u64>,
}

impl<'a> Apis<'a> {
    fn truthful(world: &'a World) -> Self {
        let (unlisted, hidden, unreadable, of_other_provider) = Default::default();
        Self { world, unlisted, hidden, unreadable, of_other_provider, port_age: Some(2 * HOUR) }
    }

    fn lookup(&self, balancer: Uuid) -> Lookup {
        let find = |kind: ObjectKind, id| {
            Some(Child::parse(kind, id, self.world.tables.get(&format!("{kind}s"))?.get(&id)?))
        };
        match self.world.get(balancer) {
            _ if self.unreadable.contains(&balancer) => Lookup::Unreadable("HTTP 500".into()),
            _ if self.of_other_provider.contains(&balancer) => Lookup::OtherProvider,
            Some(it) => {
                Lookup::Found(BalancerTree::assemble(from_value(it.clone()).unwrap(), find).unwrap().into())
            }
            None => Lookup::NotFound,
        }
    }

    fn answer(&self, query: &Query) -> Answer {
        let visible = |table| self.world.rows(table).filter(|(id, _)| !self.hidden.contains(id));
        let listed = |table| visible(table).filter(|(id, _)| !self.unlisted.contains(id));
        let age = self.port_age.map(Duration::from_secs);
        let port = |(_, port): (Uuid, &Value)| from_value::<Port>(port.clone()).unwrap().aged(age);
        let mut answer = Answer::default();
        match query {
            Query::AllBalancers => {
                answer.balancers = listed("loadbalancers").map(|(id, _)| (id, self.lookup(id))).collect();
            }
            Query::Balancers(ids) => {
                answer.balancers = ids.iter().map(|id| (*id, self.lookup(*id))).collect()
            }
            Query::PortsWith(field, values) => {
                let matches = |(_, port): &(Uuid, &Value)| values.iter().any(|value| port[field] == *value);
                answer.ports = listed("ports").filter(matches).map(port).collect();
            }
            Query::Ports(ids) => {
                answer.ports = visible("ports").filter(|(id, _)| ids.contains(id)).map(port).collect();
            }
            Query::Subnets(ids) => {
                let found = visible("subnets").filter(|(id, _)| ids.contains(id));
                answer.subnets = found.map(|(id, it)| (id, from_value(it.clone()).unwrap())).collect();
            }
            Query::AllNetworks => answer.networks = listed("networks").map(|(id, _)| id).collect(),
            Query::Segments(networks) => {
                let all = listed("segments").map(|(segment, it)| (id(&it["network_id"]), vec![segment]));
                answer.segments = all.filter(|(network, _)| networks.contains(network)).collect();
            }
            Query::ConfirmAbsence(_) => answer.doubt = self.hidden.first().map(|_| "HTTP 403".into()),
        }
        answer
    }

    /// Runs a reader to its end, and requires that it asks nothing twice.
    fn gather<T>(&self, reader: impl Fn(&Answers) -> Result<T, Unfinished>) -> Result<T, String> {
        let (mut answers, mut asked) = (Answers::default(), BTreeSet::new());
        loop {
            match reader(&answers) {
                Ok(result) => return Ok(result),
                Err(Unfinished::Doubt(why)) => return Err(why),
                Err(Unfinished::Ask(query)) => {
                    assert!(asked.insert(query.clone()), "{query:?} was asked twice");
                    answers.insert(query.clone(), self.answer(&query));
                }
            }
        }
    }

    fn read_all(&self, cache: &ApiCache, ovn: &Inputs) -> ApiState {
        let known = with(cache, ovn);
        self.gather(|answers| lb::read_all(&known, answers)).unwrap()
    }

    fn audit(&self, cache: &mut ApiCache, ovn: &Inputs) -> Inputs {
        cache.begin_audit();
        cache.end_audit(self.read_all(cache, ovn), &ovn.nb.rows);
        with(cache, ovn)
    }

    /// Reads what the daemon reads at the start of a pass.
    fn read_for_pass(&self, cache: &mut ApiCache, ovn: &Inputs, balancer: Uuid) -> Result<(), String> {
        cache.set_balancer(balancer, self.lookup(balancer));
        let inputs = with(cache, ovn);
        let Some(tree) = inputs.api.tree(balancer) else { return Ok(()) };
        if let Some(ports) = self.gather(|answers| lb::read_vip_ports(&inputs, tree, answers))? {
            cache.set_vip_ports(balancer, ports);
        }
        cache.add_subnets(self.gather(|answers| lb::read_subnets(&inputs, tree, answers))?);
        for subnet in lb::stale_monitor_subnets(&inputs, tree) {
            let ports = self.gather(|answers| lb::read_monitor_ports(cache.state(), subnet, answers))?;
            cache.set_monitor_ports(subnet, ports);
        }
        Ok(())
    }
}

/// Returns OVN's databases from `ovn`, with what the cache believes of the APIs.
fn with(cache: &ApiCache, ovn: &Inputs) -> Inputs {
    Inputs { api: cache.state().clone(), ..ovn.clone() }
}

/// Returns a world after a random history, with some requests pending, as a new leader finds it.
fn taken_over(rng: &mut Rng) -> World {
    let mut world = after(&[events_of(rng, CREATIONS, 2..6), events(rng)].concat());
    world.settle();
    if rng.bool() {
        world.service("10.0.2.51");
        world.mark_unclaimed("10.0.2.51");
    }
    events_of(rng, REQUESTS, 0..4).into_iter().for_each(|event| _ = happen(&mut world, event));
    world.memory = ApiState::default();
    world
}

fn some(rng: &mut Rng, world: &World, tables: &[&str]) -> BTreeSet<Uuid> {
    tables.iter().flat_map(|table| world.rows(table)).map(|(id, _)| id).filter(|_| rng.u8(..3) == 0).collect()
}

#[track_caller]
fn assert_plans(believed: &Inputs, expected: &Plan<LbObject>) {
    let plan = plan_all(believed);
    assert!(
        plan == *expected,
        "{}\ndiffers from\n{}",
        plan.to_text(Style::Plain),
        expected.to_text(Style::Plain)
    );
}

fn changes(plan: Plan<LbObject>) -> Vec<Change<LbObject>> {
    plan.actions.into_iter().map(|action| action.change).collect()
}

#[test]
fn reading_finds_what_is_there_and_a_short_list_changes_nothing() {
    let has_work = Reached::new("have something to plan", 50);
    let lacks_balancer = Reached::new("leave a load balancer out of its list", 30);
    let lacks_monitor_port = Reached::new("leave a monitor port out of its list", 10);
    for_seeds(|rng| {
        let world = taken_over(rng);
        let (truth, mut cache, apis) = (world.inputs(), ApiCache::default(), Apis::truthful(&world));
        let expected = plan_all(&truth);
        let once = apis.gather(|answers| lb::read_once(&with(&cache, &truth), answers)).unwrap();
        assert_plans(&once, &expected);
        has_work.count_if(!expected.actions.is_empty());

        // Only OVN can vouch for a monitor port that a list leaves out.
        let mut unlisted = some(rng, &world, &["loadbalancers", "ports"]);
        unlisted.retain(|id| truth.api.tree(*id).is_some() || truth.nb.rows.has_port(*id));
        lacks_balancer.count_if(truth.api.trees().any(|tree| unlisted.contains(&tree.id())));
        let mut monitor_ports = truth.api.monitor_ports.values().flatten();
        lacks_monitor_port.count_if(monitor_ports.any(|port| unlisted.contains(&port.id.unwrap())));
        apis.audit(&mut cache, &truth);
        let short = Apis { unlisted, ..apis };
        assert_plans(&short.audit(&mut cache, &truth), &expected);
        truth.balancers().into_iter().for_each(|lb| short.read_for_pass(&mut cache, &truth, lb).unwrap());
        assert_plans(&with(&cache, &truth), &expected);
    });
}

#[test]
fn what_neutron_may_be_hiding_is_not_taken_for_gone() {
    let hides_port = Reached::new("hide a VIP port", 30);
    let hides_subnet = Reached::new("hide only a subnet of a load balancer", 20);
    for_seeds(|rng| {
        let world = taken_over(rng);
        let apis = Apis { hidden: some(rng, &world, &["ports", "subnets"]), ..Apis::truthful(&world) };
        let truth = world.inputs();
        let audited = apis.audit(&mut ApiCache::default(), &truth);
        let lacks_port = |tree: &BalancerTree| tree.vip_ports().any(|port| apis.hidden.contains(&port));
        let lacks_subnet = |tree: &BalancerTree| !tree.subnets().is_disjoint(&apis.hidden);
        for tree in truth.api.trees().filter(|tree| lacks_port(tree) || lacks_subnet(tree)) {
            assert_eq!(changes(plan_one(&audited, tree.id())), []);
            assert!(apis.read_for_pass(&mut ApiCache::default(), &truth, tree.id()).is_err());
        }
        hides_port.count_if(truth.api.trees().any(|tree| lacks_port(tree)));
        hides_subnet.count_if(truth.api.trees().any(|tree| lacks_subnet(tree) && !lacks_port(tree)));
    });
}

#[test]
fn an_audit_undoes_neither_what_a_pass_read_meanwhile_nor_what_it_cannot_read() {
    let overtaken = Reached::new("have a request during the audit", 50);
    let unread = Reached::new("have a load balancer that the audit cannot read", 30);
    for_seeds(|rng| {
        let mut world = taken_over(rng);
        let (mut cache, before) = (ApiCache::default(), world.inputs());
        Apis::truthful(&world).audit(&mut cache, &before);
        cache.begin_audit();
        let apis = Apis { unreadable: some(rng, &world, &["loadbalancers"]), ..Apis::truthful(&world) };
        let (found, unreadable) = (apis.read_all(&cache, &before), apis.unreadable);

        if rng.bool() {
            world.service("10.0.2.50");
        }
        events_of(rng, REQUESTS, 1..4).into_iter().for_each(|event| _ = happen(&mut world, event));
        let truth = world.inputs();
        let is_changed = |lb: &Uuid| truth.api.tree(*lb) != before.api.tree(*lb);
        let changed = BTreeSet::from_iter(truth.balancers().into_iter().filter(is_changed));
        changed.iter().for_each(|lb| Apis::truthful(&world).read_for_pass(&mut cache, &truth, *lb).unwrap());
        cache.end_audit(found, &truth.nb.rows);
        assert_plans(&with(&cache, &truth), &plan_all(&truth));
        overtaken.count_if(!changed.is_empty());
        unread.count_if(!unreadable.is_subset(&changed));
    });
}

#[test]
fn a_failed_creates_port_is_swept_exactly_when_it_is_old_and_two_audits_in_a_row_agree() {
    let swept = Reached::new("sweep the port", 25);
    let too_young = Reached::new("spare it only for its age", 20);
    let interrupted = Reached::new("spare it only because the audit before could not tell", 10);
    for_seeds(|rng| {
        let mut world = after(&events(rng));
        world.service("10.0.2.50");
        let port = world.failed_create("10.0.2.60");
        let balancer: Uuid = world.at(port)["device_id"].as_str().unwrap()[3..].parse().unwrap();
        let port_age =
            rng.choice([None, Some(0), Some(HOUR - 1), Some(HOUR), Some(HOUR), Some(48 * HOUR)]).unwrap();
        let is_old = port_age >= Some(HOUR);
        let (truth, mut cache, mut answers) = (world.inputs(), ApiCache::default(), Vec::new());
        for _ in 0..5 {
            let is_not_found = rng.u8(..3) > 0;
            let unreadable = BTreeSet::from_iter((!is_not_found).then_some(balancer));
            let inputs = Apis { unreadable, port_age, ..Apis::truthful(&world) }.audit(&mut cache, &truth);
            answers.push(is_not_found);
            let is_sweep = |change: &Change<LbObject>| matches!(change, Change::Remove(LbObject::Port(it)) if it.id == Some(port));
            let is_swept = changes(plan_all(&inputs)).iter().any(is_sweep);
            assert_eq!(is_swept, is_old && answers.ends_with(&[true, true]), "{port_age:?} {answers:?}");
        }
        let agreed = answers.windows(2).any(|two| two == [true, true]);
        swept.count_if(agreed && is_old);
        too_young.count_if(agreed && !is_old);
        interrupted.count_if(is_old && answers.windows(3).any(|three| three == [true, false, true]));
    });
}

#[test]
fn a_port_named_after_another_providers_balancer_changes_no_plan() {
    let has_work = Reached::new("have something to plan", 50);
    for_seeds(|rng| {
        let mut world = taken_over(rng);
        let (expected, other) = (world.plan(), world.fresh_id());
        world.port("10.0.2.60", &format!("ovn-lb-vip-{other}"), "ovn-lb:vip", "");
        let apis = Apis { of_other_provider: [other].into(), ..Apis::truthful(&world) };
        assert_plans(&apis.audit(&mut ApiCache::default(), &world.inputs()), &expected);
        has_work.count_if(!expected.actions.is_empty());
    });
}

#[test]
fn the_daemon_and_pruning_write_only_what_the_plan_shows() {
    let reports = Reached::new("report a status", 50);
    let sweeps = Reached::new("sweep a port", 50);
    let prunes = Reached::new("prune something", 50);
    for_seeds(|rng| {
        let mut world = after(&events(rng));
        let backup = world.clone();
        world.service("10.0.2.50");
        events_of(rng, CREATIONS, 0..4).into_iter().for_each(|event| _ = happen(&mut world, event));
        world.settle();
        world.restore_octavia(&backup);
        world.failed_create("10.0.2.60");
        let name = format!("ovn-lb-hm-{}", world.subnet_of("10.0.6.5"));
        world.port("10.0.6.5", &name, "ovn-lb-hm:distributed", &name);
        events_of(rng, REQUESTS, 1..4).into_iter().for_each(|event| _ = happen(&mut world, event));

        let inputs = world.inputs();
        let shown = changes(plan_all(&inputs));
        let written = Vec::from_iter(Job::all(&inputs).flat_map(|job| changes(job.plan(&inputs).plan)));
        assert_eq!(written.iter().find(|change| !shown.contains(change)), None, "the plan hides a write");
        assert_eq!(shown.iter().find(|change| !written.contains(change)), None, "no job makes a change");
        reports.count_if(written.iter().any(|change| matches!(change.object(), LbObject::Status(_))));
        sweeps.count_if(written.iter().any(|change| matches!(change, Change::Remove(LbObject::Port(_)))));

        world.settle();
        let inputs = world.inputs();
        let shown = changes(Planner::new(&inputs, Job::all(&inputs), true).plan());
        let pruned =
            Vec::from_iter(lb::prunings(&inputs).flat_map(|it| [it.northbound, it.neutron].concat()));
        assert_eq!(pruned.iter().find(|change| !shown.contains(change)), None, "the plan hides a pruning");
        prunes.count_if(!pruned.is_empty());
    });
}

#[test]
fn a_port_that_neutron_fails_to_delete_is_tried_again_unless_neutron_has_refused() {
    let (mut world, service) = World::serving();
    world.delete(service.lb);
    let (truth, refused) = (world.inputs(), WriteFailure::Refused { why: "in use", is_not_found: false });
    for (failure, verdict) in [
        (refused, WriteVerdict::GivenUp),
        (WriteFailure::Outage, WriteVerdict::Retry),
        (WriteFailure::Other, WriteVerdict::Retry),
    ] {
        let mut cache = ApiCache::default();
        let planned = changes(plan_all(&Apis::truthful(&world).audit(&mut cache, &truth)));
        let deletion = planned.iter().find(|change| matches!(change.object(), LbObject::Port(_))).unwrap();
        cache.begin_write(service.lb, deletion);
        assert_eq!(cache.end_write(service.lb, deletion, Err(failure)), verdict);
        let is_planned = changes(plan_all(&with(&cache, &truth))).contains(deletion);
        assert_eq!(is_planned, verdict == WriteVerdict::Retry, "{failure:?}");
    }
}
