"""Answers for Octavia and Neutron from fixed objects, quickly enough for thousands of them."""

import contextlib
import json
import threading
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from rig.ovsdb import Row

# This is Octavia's default. Neutron's is a single page.
PAGE = 1000


@contextlib.contextmanager
def serving(objects: dict[str, list[Row]]) -> Iterator[str]:
    """Answer GET requests on the loopback interface. Yield the lines for `octavia.conf`."""

    @cache
    def index(collection: str, field: str) -> dict[object, list[Row]]:
        found = defaultdict(list)
        for item in objects[collection]:
            found[item.get(field)].append(item)
        return found

    @cache
    def matching(collection: str, field: str, *values: str) -> list[Row]:
        return [item for value in values for item in index(collection, field).get(value, [])]

    def answer(target: str) -> tuple[int, Row]:
        url = urlsplit(target)
        *_, parent, last = url.path.split("/")
        if "-" in last:
            for item in matching(parent, "id", last):
                return 200, {parent.removesuffix("s"): item}
            return 404, {"faultstring": f"{last} not found."}
        query = parse_qs(url.query) | ({"pool_id": [parent]} if last == "members" else {})
        query.pop("fields", None)
        start, found = int(query.pop("marker", ["0"])[0]), objects[last]
        for field, values in query.items():
            found = matching(last, field, *values)
        end = start + PAGE if "/lbaas/" in url.path else len(found)
        more = [{"rel": "next", "href": f"?marker={end}"}] if end < len(found) else []
        return 200, {last: found[start:end], f"{last}_links": more}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            status, body = answer(self.path)
            data = json.dumps(body).encode()
            self.wfile.write(
                b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(data), data)
            )

    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        account = f"auth_type = none\nendpoint_override = http://127.0.0.1:{server.server_port}\n"
        yield f"[service_auth]\n{account}[neutron]\n{account}"
        server.shutdown()
