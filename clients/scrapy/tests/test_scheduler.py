"""Real spiders, in processes of their own, on the real server."""

import json
import signal
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import scrapy
from conftest import wait_until

from crawler_scrapy import payload

PAGES = 400
CONCURRENCY = 8


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.answer(200, self.rfile.read(int(self.headers["Content-Length"])).decode())

    def do_GET(self):
        site = self.server
        site.hits.append(self.path)
        time.sleep(site.latencies.get(self.path, 0.02))
        if self.path.startswith("/page/"):
            # A tree, so that a lost page loses all below it.
            number = int(self.path.removeprefix("/page/"))
            targets = [child for child in (1, 2 * number, 2 * number + 1) if 0 < child <= PAGES]
            self.answer(200, "".join(f"<a href=/page/{target}>a</a>" for target in targets))
        elif self.path.startswith("/clean?"):
            self.answer(301, "", Location="/clean")
        elif self.path == "/flaky" and site.hits.count(self.path) < 3:
            self.answer(503, "")
        else:
            self.answer(404 if self.path == "/missing" else 200, self.path)

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "text/html", "Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())


class Site(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """A spider that is killed resets its connections."""


@pytest.fixture
def site():
    with Site(("127.0.0.1", 0), Handler) as server:
        server.hits = []
        server.latencies = {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


class Spider:
    def __init__(self, store, server, name, url, **settings):
        settings = {
            "SCHEDULER": "crawler_scrapy.Scheduler",
            "CRAWLER_FRONTIER": server.address,
            "CRAWLER_LEASE": 4,
            "CONCURRENT_REQUESTS": CONCURRENCY,
            **settings,
        }
        self.log = store.folder / f"spider-{len(store.processes)}.log"
        script = Path(__file__).with_name("spiders.py")
        self.process = store.spawn([sys.executable, script, name, url, json.dumps(settings)], self.log)

    def finish(self):
        assert self.process.wait(120) == 0
        log = self.log.read_text()
        assert "Spider closed (finished)" in log and "Traceback" not in log, log
        return log


def notes(store):
    return (store.folder / "notes.txt").read_text().splitlines()


def expect_every_page(store, site, repeats):
    assert set(notes(store)) == {f"{site.url}/page/{number}" for number in range(1, PAGES + 1)}
    assert PAGES + 1 <= len(site.hits) <= PAGES + 1 + repeats
    assert store.json("stats")["pages"]["pending"] == 0


def test_an_unchanged_spider_works(folder, site):
    log = Spider(folder, folder.serve(), "Features", site.url).finish()
    assert Counter(notes(folder)) == {
        "values True (1, 2.5)": 1,
        "POST a=1": 1,
        "POST a=2": 1,
        'POST {"a": 1}': 1,
        "GET /again": 2,
        "GET /once": 1,
        "GET /clean": 1,
        "GET /flaky": 1,
        "failed 404": 1,
        "GET /lambda": 1,
        "GET inline": 1,
    }
    assert "/lambda> cannot be stored in the frontier" in log and "'scheduler/unserializable': 1," in log


def test_higher_priorities_go_first(folder, site):
    Spider(folder, folder.serve(), "Priorities", site.url, CONCURRENT_REQUESTS=1).finish()
    order = [int(path.removeprefix("/priority/")) for path in site.hits[1:]]
    # The next request is on its way before a response is parsed.
    assert order.index(100) <= 3
    assert [priority for priority in order if priority != 100] == [7, 4, 3, 2, 1, 0, -1, -5]


def test_a_spider_that_is_killed_three_times_loses_no_page(store, site):
    server = store.serve()
    for share in (0.25, 0.5, 0.75):
        spider = Spider(store, server, "Links", f"{site.url}/page/0")
        wait_until(lambda share=share: len(set(site.hits)) >= share * PAGES)
        spider.process.kill()
    Spider(store, server, "Links", f"{site.url}/page/0").finish()
    expect_every_page(store, site, repeats=3 * 5 * CONCURRENCY)
    assert site.hits.count("/page/0") == 1


def test_a_spider_that_is_stopped_repeats_nothing(folder, site):
    server = folder.serve()
    spider = Spider(folder, server, "Links", f"{site.url}/page/0", CRAWLER_LEASE=1000)
    wait_until(lambda: len(site.hits) > 50)
    spider.process.send_signal(signal.SIGINT)
    spider.process.wait(120)
    Spider(folder, server, "Links", f"{site.url}/page/0").finish()
    expect_every_page(folder, site, repeats=0)


def test_processes_share_a_crawl_and_a_slow_page_keeps_its_lease(job, site):
    site.latencies["/page/1"] = 12
    spiders = [Spider(job, job.serve(), "Links", f"{site.url}/page/0", CRAWLER_LEASE=8) for _ in range(2)]
    assert all("Crawled (200)" in spider.finish() for spider in spiders)
    expect_every_page(job, site, repeats=0)


def test_a_spider_waits_while_the_server_is_away(folder, site):
    server = folder.serve()
    spider = Spider(folder, server, "Links", f"{site.url}/page/0")
    wait_until(lambda: len(site.hits) > 100)
    server.kill()
    wait_until(lambda: "Waiting for `crawler serve`" in spider.log.read_text())
    folder.serve(address=server.address)
    assert "is back" in spider.finish()
    expect_every_page(folder, site, repeats=0)


def test_a_page_that_is_repeated_does_not_repeat_its_unfiltered_requests(folder, site):
    server = folder.serve()
    spider = Spider(folder, server, "Chain", site.url)
    wait_until(lambda: "/chain/3" in site.hits)
    spider.process.kill()
    Spider(folder, server, "Chain", site.url).finish()
    assert folder.json("stats")["pages"]["fetched"] == 6


def test_requests_that_were_only_in_memory_come_back_in_the_next_run(folder, site):
    server = folder.serve()
    Spider(folder, server, "Unstorable", site.url, CLOSESPIDER_PAGECOUNT=3, CONCURRENT_REQUESTS=2).process.wait(120)
    assert len(notes(folder)) < 30
    assert "fields that its `attributes` do not name" in Spider(folder, server, "Unstorable", site.url).finish()
    assert set(notes(folder)) == {str(number) for number in range(30)}
    assert "was complete already" in Spider(folder, server, "Unstorable", site.url).finish()


def test_a_look_at_one_page_leaves_the_crawl_alone(folder, site):
    settings = ["-s", "SCHEDULER=crawler_scrapy.Scheduler", "-s", f"CRAWLER_FRONTIER={folder.serve().address}"]
    fetch = [sys.executable, "-m", "scrapy", "fetch", "-s", "HTTPPROXY_ENABLED=0", *settings, site.url]
    assert folder.spawn(fetch, folder.folder / "fetch.log").wait(120) == 0
    assert (site.hits, folder.json("stats")["links"]["checked"]) == (["/"], 0)


def test_a_request_that_cannot_be_read_stays_and_the_rest_is_crawled(folder, site, pb):
    server = folder.serve()
    stored = {"scrapy.request": pb.StringList(values=[json.dumps({"url": site.url, "callback": "renamed"})])}
    items = [
        pb.URLInfo(url=f"{site.url}/old", crawlID="links", metadata=stored),
        pb.URLInfo(url=f"{site.url}/bare", crawlID="links"),
    ]
    list(server.api.PutDiscovered(iter([pb.DiscoveredBatch(items=items)])))
    assert "the spider has no method renamed" in Spider(folder, server, "Links", site.url).finish()
    assert sorted(site.hits) == ["/", "/bare"]
    assert folder.run("export", "pending").stdout == f"{site.url}/old\n"


@pytest.mark.parametrize(
    "fields",
    [
        {"class": "subprocess:Popen"},
        {"class": "antigravity:Request"},
        {"callback": "__class__"},
        {"meta": {"$item": ["subprocess:Popen", {"args": "true"}]}},
        {"meta": {"$pickle": ""}},
    ],
)
def test_a_stored_request_makes_only_requests_items_and_plain_values(fields):
    with pytest.raises(payload.PayloadError):
        payload.decode(json.dumps({"url": "data:,", **fields}), scrapy.Spider("any"))
    assert "antigravity" not in sys.modules


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"meta": {"lock": threading.Lock()}}, "in its meta, a value is of the type lock"),
        ({"body": "x" * 70_000}, "64 KiB"),
    ],
)
def test_a_request_that_cannot_be_stored_says_why(fields, words):
    with pytest.raises(payload.PayloadError, match=words):
        payload.encode(scrapy.Request("data:,", **fields), scrapy.Spider("any"))
