"""A site on loopback, which notes what it is asked for."""

import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

PAGES = 240


def links_of(path):
    """The pages form a tree, so that a lost page loses all below it."""
    folder, _, number = path.rpartition("/")
    targets = [child for child in (1, 2 * int(number), 2 * int(number) + 1) if 0 < child <= PAGES]
    return "".join(f"<a href={folder}/{target}>a</a>" for target in targets)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        session = self.headers["Cookie"]
        if self.path != "/login":
            self.answer(200, body)
        elif self.server.is_login_down:
            self.answer(503, "")
        elif parse_qs(body) == {"token": [session], "password": ["secret"]}:
            self.server.logins.add(session)
            self.answer(302, "", Location=f"/welcome?code={uuid.uuid4()}")
        else:
            self.answer(403, "")

    def do_GET(self):
        site, path = self.server, self.path
        site.hits.append(path)
        time.sleep(site.latencies.get(path, site.latency))
        if path.startswith("/page/"):
            self.answer(200, links_of(path))
        elif path == "/login":
            session = f"session={uuid.uuid4()}"
            self.answer(200, f"<input name=token value={session}>", **{"Set-Cookie": session})
        elif path.startswith("/welcome"):
            self.answer(302, "", Location="/private/0")
        elif path.startswith("/private/"):
            is_known = self.headers["Cookie"] in site.logins
            self.answer(200, f"<h1>Secret</h1>{links_of(path)}" if is_known else "<h1>Please log in</h1>")
        elif path == "/robots.txt":
            self.answer(200, f"User-agent: *\nDisallow: /banned?\nSitemap: {site.url}/index.xml\n")
        elif path == "/index.xml":
            self.sitemap("sitemapindex", "sitemap", [f"/{part}.xml" for part in range(3)])
        elif path.endswith(".xml"):
            self.sitemap("urlset", "url", [f"/listed/{number}" for number in range(int(path[1]), PAGES, 3)])
        elif path.startswith("/clean?"):
            self.answer(301, "", Location="/clean")
        elif path == "/flaky" and site.hits.count(path) < 3:
            self.answer(503, "")
        else:
            self.answer(404 if path == "/missing" else 200, path)

    def sitemap(self, outer, inner, paths):
        entries = "".join(f"<{inner}><loc>{self.server.url}{path}</loc></{inner}>" for path in paths)
        self.answer(200, f"<{outer}>{entries}</{outer}>")

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "text/html", "Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())


class Site(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, host):
        super().__init__((host, 0), Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.hits = []
        self.latency = 0.02
        self.latencies = {}
        self.logins = set()
        self.is_login_down = False

    def handle_error(self, *_):
        """A spider that is killed resets its connections."""
