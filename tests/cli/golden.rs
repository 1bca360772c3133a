//! Golden cases. `fixtures/cases/README.md` describes the folders; `UPDATE=1` rewrites what they expect.

use std::fs;
use std::path::{Path, PathBuf};

use testkit::fixtures::{alpha, files_in, fixture};

use crate::{run_in, stdout};

/// The files that a case may hold, and the command that must print each.
const OUTPUTS: [(&str, &str); 7] = [
    ("plan.dot", "plan --format dot"),
    ("plan.txt", "plan"),
    ("plan.json", "plan --format json"),
    ("desired.txt", "desired"),
    ("desired.json", "desired --format json"),
    ("frr.conf", "desired --format frr"),
    ("prefixes.txt", "desired --format prefixes"),
];

fn folders(parent: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    folders
}

#[test]
fn each_case_prints_what_its_folder_holds() {
    let mut differences = Vec::new();
    for case in folders(&fixture("cases")) {
        let mut inputs = fs::read_to_string(case.join("inputs")).unwrap_or_default();
        for (file, flag) in [("snapshot.json", "--from"), ("agent.conf", "--config-file")] {
            inputs.extend(case.join(file).exists().then(|| format!(" {flag} {file}")));
        }
        for (file, command) in
            OUTPUTS.iter().filter(|(file, _)| *file == "plan.txt" || case.join(file).exists())
        {
            let host =
                if command.starts_with("plan") && !inputs.contains("--from") { "--blank-host" } else { "" };
            let (path, actual) =
                (case.join(file), stdout(run_in(&case, &format!("{command} {inputs} {host}")), 0));
            if std::env::var_os("UPDATE").is_some() {
                fs::write(&path, &actual).unwrap();
            }
            let expected = fs::read_to_string(&path).unwrap_or_default();
            if actual != expected {
                let first =
                    expected.lines().zip(actual.lines()).find(|(expected, actual)| expected != actual);
                differences.push(format!("{}: (expected, actual) = {first:#?}", path.display()));
            }
        }
    }
    assert!(differences.is_empty(), "{}\nUPDATE=1 rewrites them; then read the diff", differences.join("\n"));
}

#[test]
fn each_chassis_of_the_bundled_cloud_announces_its_list() {
    for run in folders(&alpha("runs")) {
        for chassis in ["cmp-1", "cmp-2", "gw-1", "gw-2"] {
            let inputs = format!(
                "--config-file agent.conf --sb ../../sb.db --nb ../../nb.db --ovs ../../ovs/{chassis}.db"
            );
            let actual = stdout(run_in(&run, &format!("desired --format prefixes {inputs}")), 0);
            assert_eq!(
                actual,
                fs::read_to_string(run.join(format!("{chassis}.txt"))).unwrap(),
                "{run:?} {chassis}"
            );
        }
    }
}

#[test]
fn a_snapshot_gives_the_plan_of_the_files_that_it_was_taken_from() {
    let dir = tempfile::tempdir().unwrap();
    for run in ["sb-tenant", "nb-subnet"] {
        let inputs = format!(
            "--config-file runs/{run}/agent.conf --sb sb.db --nb nb.db --ovs ovs/gw-2.db --blank-host"
        );
        fs::write(
            dir.path().join("taken.json"),
            stdout(run_in(&alpha(""), &format!("snapshot {inputs}")), 0),
        )
        .unwrap();
        let direct = stdout(run_in(&alpha(""), &format!("plan {inputs}")), 0);
        assert_eq!(stdout(run_in(dir.path(), "plan --check --from taken.json"), 1), direct);
    }
}

#[test]
fn each_snapshot_of_an_earlier_version_gives_the_plan_that_it_gave_then() {
    let plans = files_in(fixture("snapshots"), "txt");
    assert_eq!(plans.len(), 8, "one for each of the seven modes, and one of load balancers");
    for plan in plans {
        let name = plan.file_stem().unwrap().display();
        let actual = stdout(run_in(&fixture("snapshots"), &format!("plan --from {name}.json")), 0);
        assert_eq!(actual, fs::read_to_string(&plan).unwrap(), "{name}");
    }
}
