//! `check`, `status` and reloads for load balancers, with real databases and an API that can refuse.

use std::os::unix::net::UnixListener;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use testkit::fixtures::alpha;
use testkit::http::{self, Reply};
use testkit::ovsdb::Server;
use testkit::process::Process;
use testkit::wait::eventually;

use crate::node::PROGRAM;
use crate::stdout;

const PASSWORD: &str = "never-to-be-shown";

/// Serves Keystone, and an Octavia and a Neutron that have nothing. Under `/member`, they refuse other
/// projects.
fn serve_apis() -> String {
    let address = http::serve(|request| {
        let is_foreign = request.parameter("project_id").is_some() || request.path.contains("/quotas");
        let status = if request.path.contains("/member/") && is_foreign { 403 } else { 200 };
        let body = r#"{"token": {}, "loadbalancers": [], "ports": [], "quotas": []}"#;
        Reply { headers: "x-subject-token: t\r\n".into(), ..Reply::new(status, body) }
    });
    format!("http://{address}")
}

pub struct Controller {
    nb: Server,
    pub sb: Server,
    apis: String,
    dir: TempDir,
}

impl Controller {
    pub fn start() -> Self {
        let [nb, sb] = ["nb.db", "sb.db"].map(|name| Server::copy_of(alpha(name)));
        Self { nb, sb, apis: serve_apis(), dir: TempDir::new().unwrap() }
    }

    pub fn configure(&self, role: &str, more: &str) {
        let Self { nb, sb, apis, dir } = self;
        let login = format!(
            "auth_type = password\nauth_url = {apis}\nusername = octavia\npassword = {PASSWORD}\n\
             project_name = service\nuser_domain_id = default\nproject_domain_id = default\n\
             endpoint_override = {apis}/{role}"
        );
        let text = format!(
            "[service_auth]\n{login}\n[neutron]\n{login}\n[ovn_reconciler]\n{more}\n\
             [ovn]\novn_nb_connection = {}\novn_sb_connection = {}\n[driver_agent]\nstatus_socket_path = {}/agent\n",
            nb.remote(),
            sb.remote(),
            dir.path().display()
        );
        std::fs::write(dir.path().join("octavia.conf"), text).unwrap();
    }

    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(args.split(' ')).args(["--octavia-config", "octavia.conf", "--state-dir", "state"]);
        command.current_dir(self.dir.path());
        command
    }

    fn problems(&self, status: i32) -> Vec<String> {
        let text = stdout(self.command("check --format json").output().unwrap(), status);
        let checks = serde_json::from_str::<Value>(&text).unwrap()["checks"].take();
        let problems = checks.as_array().unwrap().iter().filter(|check| check["verdict"] == "problem");
        problems.map(|check| format!("{}: {}", check["check"], check["text"]).replace('"', "")).collect()
    }

    fn until_status_says(&self, text: &str) {
        eventually(text, || {
            let said = String::from_utf8(self.command("status").output().unwrap().stdout).unwrap();
            assert!(!said.contains(PASSWORD));
            said.contains(text)
        });
    }
}

#[test]
fn check_names_credentials_that_are_bound_to_one_project_and_a_missing_driver_agent() {
    let controller = Controller::start();
    controller.configure("member", "");
    let agent = controller.dir.path().join("agent");
    let expected = [
        "octavia: the credentials cannot see every project",
        "neutron: the credentials cannot see every project",
        &format!("driver-agent: there is no socket at {}", agent.display()),
    ];
    assert_eq!(controller.problems(1), expected);
    controller.configure("admin", "");
    let _agent = UnixListener::bind(agent).unwrap();
    assert_eq!(controller.problems(0), [""; 0]);
}

#[test]
fn the_leader_keeps_the_lock_through_a_reload_unless_its_options_change() {
    let mut controller = Controller::start();
    controller.configure("admin", "");
    let daemon = Process::start(&mut controller.command("run"));
    controller.until_status_says("Ready: leading");
    let terms = || daemon.output().matches("now the leader").count();

    daemon.signal("HUP");
    daemon.until_it_says("load_balancers_changed=false");
    controller.configure("admin", "poll_interval = soon");
    daemon.signal("HUP");
    controller.until_status_says("the last reload was refused");
    assert_eq!(terms(), 1);

    controller.configure("admin", "poll_interval = 7");
    daemon.signal("HUP");
    eventually("it leads under the new options", || terms() == 2);
    controller.until_status_says("Ready: leading");
    controller.sb.kill();
    controller.until_status_says("southbound      DOWN");
    assert!(!daemon.output().contains(PASSWORD));
}

#[test]
fn with_both_roles_a_ports_id_is_not_taken_for_a_missing_load_balancer() {
    let controller = Controller::start();
    controller.configure("admin", "");
    std::fs::write(controller.dir.path().join("node.toml"), "# defaults\n").unwrap();
    let explain = |id: &str, status| {
        let mut command = controller.command(&format!("explain {id} --config-file node.toml"));
        command.arg("--sb").arg(alpha("sb.db")).arg("--ovs").arg(alpha("ovs/cmp-1.db"));
        stdout(command.output().unwrap(), status)
    };
    let port = explain("c69e2286-574e-49e4-bde0-39773288553f", 0);
    assert!(port.contains("203.0.113.11") && !port.contains("load balancer"), "{port}");
    assert!(explain("00000000-0000-4000-8000-000000000000", 1).contains("is not in service"));
}
