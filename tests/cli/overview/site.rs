//! A modelled cloud in real servers, with a real northd, and the command run against them.

use std::fs;
use std::process::Output;

use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::cloud::{Cloud, HERE, THERE};
use testkit::northd::Central;

use crate::run_in;

pub const SB: &str = "driver = ovn_bgp_driver";
pub const NB: &str = "driver = nb_ovn_bgp_driver";
pub const TENANTS: &str = "expose_tenant_networks = True";

pub struct Site {
    pub central: Central,
    dir: TempDir,
}

/// The JSON document of a run.
pub struct Report(pub Value);

impl Report {
    /// Reads a run's document, and requires status 1 if a finding loses traffic, and otherwise 0.
    #[track_caller]
    pub fn of(output: Output) -> Self {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let document: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{stderr}"));
        let lists = [&document["findings"], &document["against"]["findings"]];
        let findings = Vec::from_iter(lists.into_iter().filter_map(Value::as_array).flatten());
        assert!(findings.iter().all(|it| it["fix"].as_str().is_some_and(|fix| !fix.is_empty())));
        assert_eq!(output.status.code(), Some(findings.iter().any(|it| it["loses_traffic"] == true).into()));
        Self(document)
    }

    /// Lists each finding as its kind, prefix, VNI and chassis, with a `!` before those that lose traffic.
    pub fn findings(&self) -> Vec<String> {
        let line = |it: &Value| {
            let words = ["kind", "prefix", "vni", "chassis"].map(|key| &it[key]);
            let words = words.iter().filter(|it| !it.is_null()).map(|it| it.to_string().replace('"', ""));
            String::from(if it["loses_traffic"] == true { "!" } else { "" })
                + &Vec::from_iter(words).join(" ")
        };
        self.0["findings"].as_array().unwrap().iter().map(line).collect()
    }

    /// Asserts that there are just these findings, and that their texts or the notes have all the words.
    #[track_caller]
    pub fn assert(&self, findings: &[&str], words: &[&str]) {
        assert_eq!(self.findings(), findings, "{}", self.0["findings"]);
        let said = format!("{} {}", self.0["findings"], self.0["notes"]);
        assert!(words.iter().all(|word| said.contains(word)), "{words:?} are not all in: {said}");
    }
}

impl Site {
    /// Both chassis map `physnet1`, and answer.
    pub fn of(cloud: &Cloud) -> Self {
        let site = Self { central: Central::serving(cloud), dir: TempDir::new().unwrap() };
        for chassis in [HERE, THERE] {
            site.map(chassis, "physnet1:br-ex");
            site.southbound(json!({"op": "insert", "table": "Chassis_Private", "row": {"name": chassis}}));
        }
        site
    }

    pub fn southbound(&self, operation: Value) {
        self.central.sb.transact(json!(["OVN_Southbound", operation]));
    }

    pub fn update(&self, table: &str, name: &str, row: Value) {
        self.southbound(json!({"op": "update", "table": table, "where": [["name", "==", name]], "row": row}));
    }

    pub fn map(&self, chassis: &str, mappings: &str) {
        self.update(
            "Chassis",
            chassis,
            json!({"other_config": ["map", [["ovn-bridge-mappings", mappings]]]}),
        );
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.dir.path().join(name), content).unwrap();
    }

    /// Runs a command with these options of `[DEFAULT]`, and both servers.
    pub fn run(&self, options: &[&str], command: &str) -> Output {
        self.write("agent.conf", format!("[DEFAULT]\n{}\n", options.join("\n")));
        let [nb, sb] = [&self.central.nb, &self.central.sb].map(|server| server.remote());
        run_in(self.dir.path(), &format!("{command} --config-file agent.conf --nb {nb} --sb {sb}"))
    }

    #[track_caller]
    pub fn report(&self, options: &[&str], flags: &str) -> Report {
        Report::of(self.run(options, &format!("overview --format json {flags}")))
    }

    /// Does what [`Report::assert`] does, with each of the two drivers.
    #[track_caller]
    pub fn assert(&self, options: &[&str], flags: &str, findings: &[&str], words: &[&str]) {
        for driver in [SB, NB] {
            println!("{driver}");
            self.report(&[&[driver], options].concat(), flags).assert(findings, words);
        }
    }
}
