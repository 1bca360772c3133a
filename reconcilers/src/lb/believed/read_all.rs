//! Reads all that Octavia and Neutron know about load balancers, in as few requests as they allow.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::additional_ports::read_unmarked_additional_ports;
use super::{Answers, OUR_PORT_OWNERS, Query, Reading};
use crate::lb::read::{ApiState, Inputs, Northbound, OctaviaState};
use crate::openstack::{BalancerTree, Lookup, Port};

/// Reads everything for an audit. Absence from a list proves nothing, so a load balancer that is in `known`,
/// or that a port was made for, is asked for by id if Octavia does not list it.
pub fn read_all(known: &Inputs, answers: &Answers) -> Reading<ApiState> {
    let listed = &answers.get(Query::AllBalancers)?.balancers;
    let marked = answers.ports(Query::PortsWith("device_owner", OUR_PORT_OWNERS.map(String::from).into()))?;
    let expected = known.balancers();
    let named = marked.iter().filter_map(Port::made_for).chain(expected.iter().copied());
    let unlisted = answers.get(Query::Balancers(named.filter(|id| !listed.contains_key(id)).collect()))?;
    // Any tenant can name a port after another provider's load balancer. Left in doubt, that one would
    // hold up every sweep.
    let is_ours = |(id, found): &(&Uuid, &Lookup)| expected.contains(*id) || **found != Lookup::OtherProvider;
    let found = listed.iter().chain(unlisted.balancers.iter().filter(is_ours));
    let balancers = found.map(|(id, found)| (*id, OctaviaState::from(found.clone()))).collect();
    let mut api = ApiState { listed: true, balancers, ..ApiState::default() };

    for port in marked {
        if let Some(balancer) = port.made_for().filter(|id| api.balancers.contains_key(id)) {
            api.vip_ports.add(balancer, [port.clone()]);
        } else if let Some(subnet) = port.monitored_subnet() {
            api.monitor_ports.entry(subnet).or_insert_with(|| Vec::with_capacity(1)).push(port.clone());
        }
    }
    read_unmarked_vip_ports(&mut api, &known.nb.rows, answers)?;
    read_unnamed_vip_ports(&mut api, &known.nb.rows, answers)?;
    read_all_subnets(&mut api, known, answers)?;
    doubt_absences(&mut api, answers)?;
    Ok(api)
}

/// Reads everything for a command that only looks. What Octavia does not find counts as confirmed, so that
/// the plan shows what a daemon will do after two audits.
pub fn read_once(known: &Inputs, answers: &Answers) -> Reading<Inputs> {
    let mut api = read_all(known, answers)?;
    api.confirm_not_found(&api.not_found().collect());
    Ok(Inputs { api, ..known.clone() })
}

/// Returns the networks of which OVN has no switch, and how many networks Neutron has in all.
pub fn networks_not_in(nb: &Northbound, answers: &Answers) -> Reading<(BTreeSet<Uuid>, usize)> {
    let networks = &answers.get(Query::AllNetworks)?.networks;
    let mut lacking: BTreeSet<_> = networks.iter().copied().filter(|id| !nb.has_network(*id)).collect();
    let segments = &answers.get(Query::Segments(lacking.clone()))?.segments;
    lacking.retain(|id| !segments.get(id).into_iter().flatten().any(|segment| nb.has_network(*segment)));
    Ok((lacking, networks.len()))
}

/// Adds the ports that Octavia or the rows name and that have no owner of ours, such as a user's own.
fn read_unmarked_vip_ports(api: &mut ApiState, nb: &Northbound, answers: &Answers) -> Reading<()> {
    let in_octavia = api.trees().flat_map(|tree| tree.vip_ports().map(|port| (tree.id(), port)));
    let in_rows = api.not_found().flat_map(|id| nb.vip_ports_of(id).map(move |port| (id, port)));
    let unmarked: BTreeSet<_> = in_octavia
        .chain(in_rows)
        .filter(|(balancer, port)| api.vip_port(*balancer, *port).is_none())
        .collect();
    let found = answers.ports(Query::Ports(unmarked.iter().map(|(_, port)| *port).collect()))?;
    let found: BTreeMap<_, _> = found.iter().map(|port| (port.id, port)).collect();
    for (balancer, id) in unmarked {
        api.vip_ports.add(balancer, found.get(&Some(id)).copied().cloned());
    }
    Ok(())
}

/// Finds the ports of the additional VIPs for which Octavia names none.
fn read_unnamed_vip_ports(api: &mut ApiState, nb: &Northbound, answers: &Answers) -> Reading<()> {
    let trees = Vec::from_iter(api.trees().filter(|it| it.vips_without_port(&[]).next().is_some()).cloned());
    let ports_of = |id| api.vip_ports.get(&id).cloned().unwrap_or_default();
    let mut balancers = Vec::from_iter(trees.iter().map(|tree| (tree.as_ref(), ports_of(tree.id()))));
    read_unmarked_additional_ports(&mut balancers, nb, answers)?;
    for (tree, ports) in balancers {
        api.vip_ports.insert(tree.id(), ports);
        api.name_additional_ports(tree.id());
    }
    Ok(())
}

/// Adds the subnets of every VIP and member, and notes that their lists of ports have been read.
fn read_all_subnets(api: &mut ApiState, known: &Inputs, answers: &Answers) -> Reading<()> {
    let nb = &known.nb.rows;
    let answered = api.not_found().chain(api.trees().map(|tree| tree.id()));
    let mut subnets: BTreeSet<_> = answered.flat_map(|id| nb.members_of(id)).map(|(on, _)| on).collect();
    // The subnets that were read before must not decide which members count.
    let rows_only = Inputs { api: ApiState::default(), ..known.clone() };
    for tree in Vec::from_iter(api.trees().cloned()) {
        let tree = rows_only.with_unknown_children(&tree);
        api.vip_ports.add(tree.id(), []);
        for subnet in tree.monitored_subnets() {
            api.monitor_ports.entry(subnet).or_default();
        }
        subnets.extend(tree.subnets());
    }
    api.subnets = answers.subnets(subnets, nb)?;
    Ok(())
}

/// Marks each load balancer that lacks a port or a subnet as unreadable, unless Neutron can be believed.
fn doubt_absences(api: &mut ApiState, answers: &Answers) -> Reading<()> {
    let is_whole = |tree: &BalancerTree| {
        tree.vip_ports().all(|port| api.vip_port(tree.id(), port).is_some())
            && tree.vips_without_port(&[]).next().is_none()
            && tree.subnets().into_iter().all(|subnet| api.subnet(subnet).is_some())
    };
    let lacking: Vec<_> = api.trees().filter(|tree| !is_whole(tree)).map(|tree| tree.id()).collect();
    if !lacking.is_empty()
        && let Some(why) = &answers.get(Query::ConfirmAbsence("its VIP port or a subnet".into()))?.doubt
    {
        api.subnets =
            api.subnets.iter().filter_map(|(id, found)| Some((*id, Some(found.clone()?)))).collect();
        for id in lacking {
            api.vip_ports.set(id, None);
            api.balancers.insert(id, OctaviaState::Unreadable(why.clone()));
        }
    }
    Ok(())
}
