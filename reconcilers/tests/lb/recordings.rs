//! Golden tests: we do what ovn-octavia-provider was recorded doing, except for the corrections that
//! `fixtures/lb/corrections/` lists, each with its reason.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use reconcilers::lb::LbObject;
use reconcilers::plan::{Change, Style};
use serde_json::Value;
use testkit::fixtures::{files_in, fixture};
use testkit::lb::{OCTAVIA, World, uuids};

/// Names that stay the same when a scenario is recorded again.
#[derive(Default)]
struct Names(BTreeMap<String, String>);

impl Names {
    fn learn(&mut self, world: &World) {
        let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let mut name = |id: String, stem: String| {
            if self.0.contains_key(&id) {
                return;
            }
            let taken = |name: &String| self.0.values().any(|other| other == name);
            let free =
                (0..).map(|primes| format!("<{stem}{}>", "'".repeat(primes))).find(|name| !taken(name));
            self.0.insert(id, free.unwrap());
        };
        for (_, row) in world.datapaths() {
            name(word(&row["name"]).replace("neutron-", ""), World::name_of(row));
        }
        for table in OCTAVIA.into_iter().chain(["subnets", "ports"]) {
            for (id, object) in world.rows(table) {
                let stem = match table {
                    "members" => format!("{}:{}", word(&object["address"]), object["protocol_port"]),
                    "listeners" => format!("{}-{}", word(&object["protocol"]), object["protocol_port"]),
                    "pools" => {
                        let listener =
                            world.find("listeners", "default_pool_id", id).and_then(|l| world.get(l));
                        listener.map_or("pool".to_owned(), |l| format!("pool-{}", l["protocol_port"]))
                    }
                    "subnets" => word(&object["cidr"]),
                    "ports" => format!("port-{}", word(&object["fixed_ips"][0]["ip_address"])),
                    "healthmonitors" => "monitor".to_owned(),
                    _ => "lb".to_owned(),
                };
                name(id.to_string(), stem);
                object["project_id"]
                    .as_str()
                    .into_iter()
                    .filter(|p| !p.is_empty())
                    .for_each(|p| name(p.to_owned(), "project".to_owned()));
            }
        }
    }

    fn apply(&self, text: &str) -> String {
        let text = self.0.iter().fold(text.to_owned(), |text, (id, name)| text.replace(id, name));
        text.split(',').collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(",")
    }

    fn differences(&self, theirs: &World, ours: &World) -> BTreeSet<String> {
        let (theirs, ours) = (theirs.facts(), ours.facts());
        let keys = theirs.keys().chain(ours.keys()).filter(|key| theirs.get(*key) != ours.get(*key));
        let show = |value: Option<&String>| {
            value.map_or("(none)".to_owned(), |value| format!("[{}]", self.apply(value)))
        };
        keys.map(|key| format!("{}: {} => {}", self.apply(key), show(theirs.get(key)), show(ours.get(key))))
            .collect()
    }
}

/// The world of a step as the provider met it, but with our own rows from the steps before.
fn stage(ours: &World, asked: &World, after: &World, is_request: bool) -> World {
    let mut world = ours.clone();
    // An hour passes between two steps, so what is removed has drained.
    (world.memory, world.age) = (Default::default(), Some(3600));
    let mut take = |from: &World, table: &str| {
        drop(world.tables.insert(table.to_owned(), from.tables.get(table).cloned().unwrap_or_default()))
    };
    after
        .tables
        .keys()
        .filter(|table| !table.starts_with("Load_Balancer"))
        .for_each(|table| take(after, table));
    OCTAVIA.into_iter().for_each(|table| take(asked, table));
    if is_request {
        ["ports", "NAT"].into_iter().for_each(|table| take(asked, table));
        // A port that the provider deleted was still in OVN when the request came.
        for (at, row) in asked.rows("Logical_Switch_Port") {
            world.table("Logical_Switch_Port").entry(at).or_insert_with(|| row.clone());
        }
    }
    // Neutron's port forwarding is the only other writer of these rows.
    let is_foreign = |row: &Value| row["name"].as_str().unwrap().starts_with("pf-");
    world.table("Load_Balancer").retain(|_, row| !is_foreign(row));
    world.table("Load_Balancer").extend(
        after.rows("Load_Balancer").filter(|(_, row)| is_foreign(row)).map(|(at, row)| (at, row.clone())),
    );
    for (at, _) in after.datapaths() {
        let mut own = ours.get(at).map(|datapath| uuids(&datapath["load_balancer"])).unwrap_or_default();
        own.retain(|row| !ours.get(*row).is_some_and(is_foreign));
        own.into_iter().for_each(|row| world.link(at, "load_balancer", row, true));
    }
    world.collect_garbage();
    world
}

/// Settles, with Neutron answering as it did in the recording.
fn settle(world: &mut World, after: &World) {
    loop {
        let batch = world.step(usize::MAX);
        for change in &batch {
            match change {
                Change::Add(LbObject::Port(port)) => {
                    if let Some(recorded) =
                        after.find("ports", "name", &port.name).and_then(|id| after.get(id))
                    {
                        let made = world.find("ports", "name", &port.name).unwrap();
                        world.at(made)["fixed_ips"] = recorded["fixed_ips"].clone();
                    }
                }
                Change::Add(LbObject::Refresh { address, .. }) => {
                    let nat = world.find("NAT", "external_ip", address).unwrap();
                    *world.at(nat) = after.get(nat).unwrap().clone();
                }
                _ => {}
            }
        }
        if batch.is_empty() {
            let plan = world.plan();
            return assert!(plan.is_converged(), "{}", plan.to_text(Style::Plain));
        }
    }
}

/// Each difference, with the steps after which it is seen.
fn replay(path: &Path) -> BTreeMap<String, Vec<usize>> {
    let (mut recorded, mut ours, mut names) = (World::default(), World::default(), Names::default());
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (line, number) in fs::read_to_string(path).unwrap().lines().zip(1..) {
        let step: Value = serde_json::from_str(line).unwrap();
        let place = format!("{}, line {number}", path.display());
        recorded.patch(&step["pending"]);
        let asked = recorded.clone();
        recorded.patch(&step["after"]);
        names.learn(&asked);
        names.learn(&recorded);

        ours = stage(&ours, &asked, &recorded, !step["pending"].is_null());
        settle(&mut ours, &recorded);
        let differences = names.differences(&recorded, &ours);
        check_adoption(&recorded, differences.is_empty(), &place);
        differences.into_iter().for_each(|difference| found.entry(difference).or_default().push(number));
    }
    found
}

/// Taking over at this step must keep the rows, and change only what we would have done otherwise.
fn check_adoption(recorded: &World, is_same: bool, place: &str) {
    let (mut adopted, mut rebuilt) = (recorded.clone(), recorded.clone());
    let mut changes = adopted.settle();
    // The members of a pool that no listener uses are probed too, in a row of their own.
    changes.retain(|change| {
        !["+ probing row", "+ health check of 0.0.0.1"].iter().any(|it| change.to_string().starts_with(it))
    });
    assert!(!is_same || changes.is_empty(), "{place}: {changes:#?}");
    for (lb, _) in adopted.rows("loadbalancers") {
        let (before, after) = (recorded.rows_of(lb), adopted.rows_of(lb));
        let kept = before.iter().filter(|row| after.contains(row)).count();
        assert_eq!(kept, before.len().min(after.len()), "{place}: a row was replaced");
        // One in ERROR is not rebuilt.
        if !adopted.status(lb).starts_with("ERROR") {
            before.into_iter().for_each(|row| rebuilt.remove(row));
        }
    }
    rebuilt.collect_garbage();
    rebuilt.settle();
    assert_eq!(
        adopted.live_facts(),
        rebuilt.live_facts(),
        "{place}: adoption ends elsewhere than a cold start"
    );
}

#[test]
fn every_recording_is_matched_but_for_the_stated_corrections() {
    let recordings = files_in(fixture("lb"), "jsonl");
    assert!(recordings.len() >= 25);
    let mut wrong = String::new();
    for path in &recordings {
        let lines = replay(path).into_iter().map(|(difference, steps)| format!("{steps:?} {difference}"));
        let found: BTreeSet<_> = lines.collect();
        let file = path.with_file_name("corrections").join(path.file_name().unwrap()).with_extension("txt");
        let text = fs::read_to_string(&file).unwrap_or_default();
        for paragraph in text.split("\n\n").filter(|paragraph| !paragraph.is_empty()) {
            assert!(paragraph.starts_with("# "), "{}: a correction has no reason", file.display());
        }
        let stated: BTreeSet<_> =
            text.lines().filter(|line| line.starts_with('[')).map(str::to_owned).collect();
        if found != stated {
            wrong += &format!("\n{}\n", file.file_name().unwrap().display());
            found.difference(&stated).for_each(|line| wrong += &format!("not stated: {line}\n"));
            stated.difference(&found).for_each(|line| wrong += &format!("not found:  {line}\n"));
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}
