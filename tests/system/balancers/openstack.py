"""Stands in for Octavia's and Neutron's APIs and for the driver agent, which the guest lacks."""

import json
import socket
import uuid
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from rig.relay import background


class OpenStack:
    """Serves objects that a test writes directly, on the loopback interface of `host`."""

    def __init__(self, host):
        #: The objects by collection and id.
        self.objects = defaultdict(dict)
        host.ip("link set lo up")
        server = host.call(lambda: ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.openstack = self
        self.url = f"http://127.0.0.1:{server.server_port}"
        background(server.serve_forever)
        self.status_socket = host.directory / "status.sock"
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(self.status_socket))
        listener.listen()
        background(self._take_reports, listener)

    def add(self, collection, **fields):
        item = {"id": str(uuid.uuid4()), **fields}
        self.objects[collection][item["id"]] = item
        return item

    def answer(self, target):
        """Return the HTTP status and the body for a GET."""
        url = urlsplit(target)
        *parents, last = url.path.split("/")
        if "-" not in last:
            query = parse_qs(url.query) | ({"pool_id": parents[-1:]} if last == "members" else {})
            found = self.objects[last].values()
            return 200, {last: [self._shown(item) for item in found if matches(item, query)]}
        if item := self.objects[parents[-1]].get(last):
            return 200, {parents[-1].removesuffix("s"): self._shown(item)}
        return 404, {"faultstring": f"{last} not found."}

    def _shown(self, item):
        """Add the references to an object's children."""

        def children(collection, key):
            found = self.objects[collection].values()
            return [{"id": child["id"]} for child in found if child[key] == item["id"]]

        if "vip_address" in item:
            return item | {c: children(c, "loadbalancer_id") for c in ("listeners", "pools")}
        return item | (
            {"members": children("members", "pool_id")} if "lb_algorithm" in item else {}
        )

    def _take_reports(self, listener):
        while True:
            with listener.accept()[0] as client, client.makefile("rb") as stream:
                if header := stream.readline():
                    self._apply(json.loads(stream.read(int(header))))
                    reply = json.dumps({"status_code": 200})
                    client.sendall(f"{len(reply)}\n{reply}".encode())

    def _apply(self, report):
        for collection, records in report.items():
            for record in records:
                self.objects[collection][record["id"]].update(record)
                if record.get("provisioning_status") == "DELETED":
                    del self.objects[collection][record["id"]]


def matches(item, query):
    return all(item[field] in values for field, values in query.items() if field in item)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(*self.server.openstack.answer(self.path))

    def do_DELETE(self):
        *_, collection, item = self.path.split("/")
        self.reply(200 if self.server.openstack.objects[collection].pop(item, None) else 404, {})

    def reply(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
