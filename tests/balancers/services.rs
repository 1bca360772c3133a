//! Keystone, Octavia, Neutron and the driver agent over one world, with a hook for faults.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use reconcilers::db::Uuid;
use serde_json::{Value, json};
use testkit::http::{Reply, Request};
use testkit::lb::{OCTAVIA, World, id, pairs};
use testkit::ovsdb::Server;

pub const SECRET: &str = "correct horse";

/// A hook that may replace the reply to any request. For a GET, it also sees the reply that would be sent.
pub type Fault = Box<dyn FnMut(&Request, &Reply) -> Option<Reply> + Send>;

#[derive(Clone, Copy, PartialEq)]
pub enum Agent {
    Working,
    /// Applies the first record of a report and fails.
    Failing,
    /// Applies nothing and says so, as when Octavia's own transaction is still open.
    Refusing,
    /// Applies nothing, and holds the connection without an answer.
    Silent,
}

pub struct Services {
    pub world: World,
    /// The world as the databases last got it.
    pub written: World,
    pub nb: Server,
    pub sb: Server,
    pub base: String,
    pub page_size: usize,
    pub fault: Option<Fault>,
    pub agent: Agent,
    pub requests: Vec<Request>,
    pub reports: Vec<Value>,
    /// The tokens that are still accepted.
    pub tokens: Vec<String>,
    pub token_seconds: u32,
}

impl Services {
    /// Writes what Neutron and OVN would have written for the changes to the world.
    pub fn write_databases(&mut self) {
        let (mut north, mut south) = (vec![json!("OVN_Northbound")], vec![json!("OVN_Southbound")]);
        for (table, rows) in
            self.world.tables.iter().filter(|(table, _)| table.starts_with(char::is_uppercase))
        {
            let ops = if table == "Service_Monitor" { &mut south } else { &mut north };
            let only = |uuid| json!([["_uuid", "==", ["uuid", uuid]]]);
            for (uuid, row) in rows {
                match self.written.get(*uuid) {
                    None => ops.push(json!({"op": "insert", "table": table, "uuid": uuid, "row": row})),
                    Some(old) if old != row => {
                        let changed =
                            row.as_object().unwrap().iter().filter(|(column, value)| old[column] != **value);
                        let row = Value::from_iter(changed.map(|(column, value)| (column, value.clone())));
                        ops.push(json!({"op": "update", "table": table, "where": only(*uuid), "row": row}));
                    }
                    Some(_) => {}
                }
            }
            let gone = self.written.rows(table).filter(|(uuid, _)| !rows.contains_key(uuid));
            ops.extend(gone.map(|(uuid, _)| json!({"op": "delete", "table": table, "where": only(uuid)})));
        }
        for (server, ops) in
            [(&self.nb, north), (&self.sb, south)].into_iter().filter(|(_, ops)| ops.len() > 1)
        {
            server.transact(ops.into());
        }
        self.written = self.world.clone();
    }

    /// Returns the world with the rows that the real database holds.
    pub fn observed(&self) -> World {
        let mut world = self.world.clone();
        let tables = [
            "Load_Balancer",
            "Load_Balancer_Health_Check",
            "Logical_Switch",
            "Logical_Router",
            "NAT",
            "Port_Group",
            "ACL",
        ];
        let selects = tables.map(|table| json!({"op": "select", "table": table, "where": []}));
        let results = self.nb.transact([json!("OVN_Northbound")].into_iter().chain(selects).collect());
        for (table, result) in tables.into_iter().zip(results) {
            let rows = result["rows"].as_array().unwrap().iter();
            *world.table(table) = rows.map(|row| (id(&row["_uuid"][1]), row.clone())).collect();
        }
        world
    }

    pub fn count(&self, method: &str, path: &str) -> usize {
        self.requests.iter().filter(|request| request.method == method && request.path.contains(path)).count()
    }

    pub fn answer(&mut self, request: Request) -> Reply {
        self.requests.push(request.clone());
        let reading = if request.method == "GET" { self.route(&request) } else { Reply::default() };
        match self.fault.as_mut().and_then(|fault| fault(&request, &reading)) {
            Some(instead) => instead,
            None if request.method == "GET" => reading,
            None => self.route(&request),
        }
    }

    fn route(&mut self, request: &Request) -> Reply {
        let path: Vec<_> = request.path.split('/').skip(1).collect();
        let refusal = |status, why: &str| match path[0] {
            "octavia" => Reply::new(status, json!({"faultstring": why})),
            _ => Reply::new(status, json!({"NeutronError": {"type": "Refused", "message": why}})),
        };
        let rest = match path[..] {
            ["identity", "v3", "auth", "tokens"] => return self.log_in(&request.body["auth"]),
            _ if !self.tokens.contains(&request.token) => {
                return Reply::new(401, json!({"error": {"message": "expired"}}));
            }
            ["neutron", "v2.0", "quotas"] => return Reply::new(200, json!({"quotas": []})),
            ["octavia", "v2", "lbaas", ..] => &path[3..],
            ["neutron", "v2.0", ..] => &path[2..],
            _ => return Reply::new(404, "<html>"),
        };
        let object: Option<Uuid> = rest.get(1).map(|id| id.parse().unwrap());
        if let Some(id) = object.filter(|id| self.world.get(*id).is_none()) {
            return refusal(404, &format!("Object {id} not found."));
        }
        let kind = rest[0].strip_suffix('s').unwrap();
        let object = match (request.method.as_str(), object) {
            ("GET", Some(id)) if rest.len() == 2 => id,
            ("GET", parent) => return self.list(rest[rest.len() - 1], parent, request),
            ("DELETE", Some(id)) => {
                self.world.delete_port(id);
                self.write_databases();
                return Reply::new(204, "");
            }
            ("PUT", Some(id)) => {
                self.world
                    .at(id)
                    .as_object_mut()
                    .unwrap()
                    .extend(request.body[kind].as_object().unwrap().clone());
                id
            }
            _ if self.world.exhausted.contains(&id(&request.body[kind]["fixed_ips"][0]["subnet_id"])) => {
                return refusal(409, "no address is left");
            }
            _ => {
                let port = self.world.create_port(request.body[kind].clone());
                self.write_databases();
                port
            }
        };
        Reply::new(200, json!({kind: self.world.get(object)}))
    }

    /// Returns one page of a list. As with Octavia, the link to the next page has lost the filters, and has
    /// the path behind the proxy.
    fn list(&self, table: &str, parent: Option<Uuid>, request: &Request) -> Reply {
        let marker: Option<Uuid> = request.parameter("marker").map(|id| id.parse().unwrap());
        let admits = |object: &Value| {
            request.query.iter().filter(|(key, _)| key != "marker" && key != "fields").all(|(key, _)| {
                let field = &object[if key == "loadbalancer_id" { "parent" } else { key }];
                request.query.iter().any(|(other, value)| other == key && field == value)
            })
        };
        let rows = self.world.rows(table).filter(|(id, object)| {
            Some(*id) > marker
                && admits(object)
                && parent.is_none_or(|parent| object["parent"] == json!(parent))
        });
        let page: Vec<_> = rows.take(self.page_size).collect();
        let last = page.get(self.page_size - 1).map(|(last, _)| last);
        let next = last
            .map(|last| json!({"rel": "next", "href": format!("{}/inner/{table}?marker={last}", self.base)}));
        let page = Vec::from_iter(page.iter().map(|(_, object)| object));
        Reply::new(200, json!({table: page, format!("{table}_links"): Vec::from_iter(next)}))
    }

    fn log_in(&mut self, auth: &Value) -> Reply {
        let identity = &auth["identity"];
        if ![&identity["password"]["user"]["password"], &identity["application_credential"]["secret"]]
            .contains(&&json!(SECRET))
        {
            return Reply::new(401, json!({"error": {"message": "The request requires authentication."}}));
        }
        let service = |kind, path| {
            let places =
                [("south", "internal", "absent"), ("north", "public", "absent"), ("north", "internal", path)];
            let endpoints = places.map(|(region, interface, path)| {
                json!({"region_id": region, "interface": interface, "url": format!("{}/{path}", self.base)})
            });
            json!({"type": kind, "endpoints": endpoints})
        };
        let token = format!("token-{}", self.requests.len());
        let expiry =
            format!("2020-01-01T00:{:02}:{:02}.000000Z", self.token_seconds / 60, self.token_seconds % 60);
        let catalog = [service("load-balancer", "octavia"), service("network", "neutron/v2.0/")];
        let body = json!({"token": {"issued_at": "2020-01-01T00:00:00.000000Z", "expires_at": expiry, "catalog": catalog, "roles": [{"name": "admin"}]}});
        self.tokens.push(token.clone());
        Reply { headers: format!("x-subject-token: {token}\r\n"), ..Reply::new(201, body) }
    }

    /// Returns true if the load balancer has a row whose `external_ids` mention `text`.
    pub fn rows_mention(&self, lb: Uuid, text: impl ToString) -> bool {
        let world = self.observed();
        let ids =
            world.rows_of(lb).into_iter().flat_map(|row| pairs(&world.get(row).unwrap()["external_ids"]));
        { ids }.any(|(_, value)| value.contains(&text.to_string()))
    }
}

pub fn take_report(services: &Mutex<Services>, mut stream: UnixStream) {
    let (mut reader, mut length) = (BufReader::new(&stream), String::new());
    reader.read_line(&mut length).unwrap();
    let report: Value = serde_json::from_reader(reader.take(length.trim().parse().unwrap())).unwrap();
    let mut services = services.lock().unwrap();
    let (limit, code) = match services.agent {
        Agent::Working => (usize::MAX, 200),
        Agent::Failing => (1, 500),
        Agent::Refusing => (0, 500),
        Agent::Silent => (0, 0),
    };
    let records = OCTAVIA.iter().flat_map(|table| report[table].as_array().into_iter().flatten());
    records.take(limit).for_each(|record| services.world.report(id(&record["id"]), record));
    services.reports.push(report);
    drop(services);
    let reply = json!({"status_code": code}).to_string();
    // The daemon may have given up by now.
    let _ =
        if code == 0 { stream.read(&mut [0]).map(drop) } else { write!(stream, "{}\n{reply}", reply.len()) };
}
