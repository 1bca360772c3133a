//! No mistake in a file and no answer of a server brings a secret into what is printed.

use std::fs;
use std::process::Command;

use serde_json::json;
use testkit::http::{Reply, Request};
use testkit::lb::World;

use crate::PROGRAM;
use crate::site::Site;

/// Is part of each secret here.
const MARK: &str = "hunter2hunter2";

/// Returns all that the commands print, which must not hold the mark.
fn printed(site: &Site, commands: &[&str]) -> String {
    let run = |args: &&str| {
        let mut command = Command::new(PROGRAM);
        command.args(args.split(' ')).args(["--debug", "--octavia-config=octavia.conf"]);
        let output = command.env_clear().current_dir(site.dir.path()).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let all: String = commands.iter().map(run).collect();
    assert!(!all.contains(MARK), "{all}");
    all
}

#[test]
fn a_secret_in_the_wrong_place_is_not_repeated() {
    let site = Site::new(World::serving().0);
    let (good, base) = (fs::read_to_string(site.path("octavia.conf")).unwrap(), site.services().base.clone());
    let body = format!("MIIEvQ{}", MARK.repeat(5));
    let indented = "remove the indentation";
    for (lines, cause) in [
        (format!("region_name = north\n  password = {MARK}"), indented),
        (format!("insecure = false\n\tpassword: {MARK}"), indented),
        (format!("cafile =\n  password:{MARK}"), indented),
        (format!("username = octavia\n  {MARK}"), indented),
        (format!("auth_url = {base}/identity\n  password = {MARK}"), indented),
        (format!("valid_interfaces = internal,\n  password = {MARK}"), indented),
        (format!("[ovn]\novn_nb_connection = tcp:127.0.0.1:1,\n  password: {MARK}"), indented),
        (format!("[driver_agent]\nstatus_socket_path = /a\n  password = {MARK}"), indented),
        (format!("region_name = northpassword = {MARK}"), "a line of its own"),
        (format!("auth_url = {base}/identitypassword={MARK}"), "a line of its own"),
        (format!("region_name = north password: {MARK}"), "a line of its own"),
        (format!("password = {MARK}\nservice_name = $password"), "refers to a secret"),
        (format!("password {MARK}"), "expected 'name = value'"),
        (format!("password = top${MARK}"), "write '$$'"),
        (format!("keyfile = -----BEGIN PRIVATE KEY-----\n  {MARK}\n  -----END PRIVATE KEY-----"), "a key or"),
        (format!("[ovn]\novn_nb_private_key = {body}"), "a key or"),
        (format!("[ovn_reconciler]\n{body}=="), "the unknown option on this line"),
        (format!("[ovn_reconciler]\n{MARK}="), "the unknown option on this line"),
        (format!("[ovn]\novn_nb_connection = mysql://octavia:{MARK}@db/octavia"), "a URL with credentials"),
        (format!("auth_url = {}", base.replace("://", &format!("://octavia:{MARK}@"))), "no password in it"),
        (format!("auth_url = {base}/{MARK}@keystone"), "no password in it"),
        (format!("auth_url = {}/absent", base.replace("://", &format!("://{MARK}@"))), "HTTP 401"),
        (format!("auth_url = {base}/absent?token={MARK}#{MARK}"), "HTTP 401"),
        (format!("endpoint_override = {base}/absent?{MARK}"), "HTTP 404"),
    ] {
        fs::write(site.path("octavia.conf"), format!("{good}[service_auth]\n{lines}\n")).unwrap();
        let said = printed(&site, &["config", "plan"]);
        assert!(said.contains(cause), "{lines}: {said}");
    }
}

#[test]
fn a_server_that_repeats_the_login_is_not_quoted() {
    let site = Site::new(World::serving().0);
    let good = fs::read_to_string(site.path("octavia.conf")).unwrap();
    let error = |status, message: String| Reply::new(status, json!({"error": {"message": message}}));
    let token = Reply::new(201, json!({"token": {"catalog": MARK}}));
    let withheld = "is not shown";
    for (password, reply, expected) in [
        (MARK, error(400, format!("Invalid input: {}", json!({"password": MARK}))), withheld),
        (&format!("{MARK} and more"), error(401, format!("The password {MARK}... is wrong")), withheld),
        ("é ü é ü", error(500, r"No user has \u00e9 \u00fc \u00e9 \u00fc".into()), withheld),
        ("abc", error(401, "Refused: abc.".into()), withheld),
        ("req", error(401, "The request is not allowed".into()), "The request is not allowed"),
        (MARK, Reply { headers: "x-subject-token: t\r\n".into(), ..token }, "not a token of Keystone"),
        (MARK, Reply::new(502, format!("<html>{MARK}")), "Bad Gateway"),
    ] {
        fs::write(site.path("octavia.conf"), format!("{good}[service_auth]\npassword = {password}\n"))
            .unwrap();
        site.services().fault = Some(Box::new(move |_, _| Some(reply.clone())));
        let said = printed(&site, &["plan"]);
        assert!(said.contains(expected), "{password}: {said}");
    }
}

#[test]
fn a_server_that_repeats_the_token_is_quoted_by_no_command_log_or_status() {
    let site = Site::new(World::serving().0);
    let base = site.services().base.clone();
    site.configure(&format!(
        "[service_auth]\nendpoint_override = {base}/o\n[neutron]\nendpoint_override = {base}/n"
    ));
    let answer = |request: &Request| match request.path.ends_with("tokens") {
        true => Reply {
            headers: format!("x-subject-token: gAAAA{MARK}\r\n"),
            ..Reply::new(201, r#"{"token": {}}"#)
        },
        false => {
            Reply::new(500, json!({"faultstring": format!("failed: X-Auth-Token: {:.19}", request.token)}))
        }
    };
    site.services().fault = Some(Box::new(move |request, _| Some(answer(request))));
    let daemon = site.process();
    daemon.until_it_says("is not shown");
    for command in
        ["plan", "check", "snapshot", "status --state-dir=state", "status --state-dir=state --format=json"]
    {
        let said = printed(&site, &[command]);
        assert!(said.contains("HTTP 500"), "{command}: {said}");
    }
    assert!(!daemon.output().contains(MARK));
}
