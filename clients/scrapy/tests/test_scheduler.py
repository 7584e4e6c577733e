"""Real spiders, in processes of their own, on the real server."""

import contextlib
import csv
import json
import signal
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest
import scrapy
from conftest import wait_until
from site_for_spiders import PAGES, Site

from crawler_scrapy import payload

CONCURRENCY = 8


@contextlib.contextmanager
def serving(host):
    with Site(host) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def site():
    with serving("127.0.0.1") as server:
        yield server


class Spider:
    """Without a `server` it has Scrapy's own scheduler."""

    def __init__(self, store, server, name, *urls, **settings):
        ours = {"SCHEDULER": "crawler_scrapy.Scheduler", "CRAWLER_FRONTIER": server.address} if server else {}
        feeds = {"items.jsonl": {"format": "jsonlines"}}
        settings = {"CRAWLER_LEASE": 4, "CONCURRENT_REQUESTS": CONCURRENCY, "FEEDS": feeds, **ours, **settings}
        self.log = store.folder / f"spider-{len(store.processes)}.log"
        script = Path(__file__).with_name("spiders.py")
        self.process = store.spawn([sys.executable, script, name, json.dumps(settings), *urls], self.log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def finish(self):
        assert self.process.wait(120) == 0
        log = self.log.read_text()
        assert "Spider closed (finished)" in log and "Traceback" not in log, log
        return log

    def refusal(self):
        self.process.wait(120)
        log = self.log.read_text()
        assert "complete already" not in log and "Crawled" not in log, log
        return log


def notes(store):
    return (store.folder / "notes.txt").read_text().splitlines()


def take_items(store, name="items.jsonl"):
    """Reads a feed, and removes it."""
    path = store.folder / name
    with path.open(newline="") as lines:
        items = list(csv.DictReader(lines) if path.suffix == ".csv" else map(json.loads, lines))
    path.unlink()
    return [json.dumps(item) for item in items]


def expect_every_page(store, site, repeats):
    """A process that goes on with a crawl also repeats the two pages of its opening."""
    urls = [json.loads(item)["url"] for item in take_items(store)]
    assert set(urls) == {f"{site.url}/page/{number}" for number in range(1, PAGES + 1)}
    assert len(urls) <= PAGES + repeats
    assert len([hit for hit in site.hits if hit not in ("/page/0", "/page/1")]) <= PAGES - 1 + repeats
    assert store.json("stats")["pages"]["pending"] == 0


def test_an_unchanged_spider_gets_what_it_gets_with_scrapys_own_scheduler(folder, site):
    Spider(folder, None, "Features", site.url, ROBOTSTXT_OBEY=True).finish()
    expected = Counter(notes(folder))
    assert expected["GET /again"] == 2 and expected["POST a=1"] == expected["POST b=%C3%A9"] == 1
    assert {"GET /banned", "GET /clean", "GET /tracked?gclid=1", "GET /flaky", "failed 404"} < expected.keys()
    (folder.folder / "notes.txt").unlink()
    site.hits.clear()

    log = Spider(folder, folder.serve(), "Features", site.url, ROBOTSTXT_OBEY=True).finish()
    assert Counter(notes(folder)) == expected
    assert "/lambda> cannot be stored in the frontier" in log and "'scheduler/unserializable': 2," in log


@pytest.mark.parametrize(
    ("name", "path", "feed"),
    [("Links", "/page/0", "items.jsonl"), ("Sitemap", "/robots.txt", "items.csv"), ("Login", "/login", "items.jsonl")],
)
def test_a_spider_that_is_killed_three_times_gives_the_items_of_one_run(store, site, name, path, feed):
    feeds = {feed: {"format": feed.removeprefix("items.")}}
    settings = {"FEEDS": feeds, "ITEM_PIPELINES": {"__main__.SlowPipeline": 1}}
    Spider(store, None, name, site.url + path, **settings).finish()
    expected = {output: set(take_items(store, output)) for output in (feed, "pipeline.jsonl")}
    assert len(expected[feed]) >= PAGES
    site.hits.clear()

    server = store.serve()
    for share in (0.25, 0.5, 0.75):
        spider = Spider(store, server, name, site.url + path, **settings)
        wait_until(lambda share=share: len(set(site.hits)) >= share * PAGES)
        spider.kill()
    Spider(store, server, name, site.url + path, **settings).finish()
    assert {output: set(take_items(store, output)) for output in expected} == expected
    assert len(site.hits) < 2 * PAGES and store.json("stats")["pages"]["pending"] == 0


def test_a_second_process_logs_in_before_it_takes_a_stored_request(folder, site):
    server = folder.serve()
    site.latency = 0.2
    first = Spider(folder, server, "Login", f"{site.url}/login", CONCURRENT_REQUESTS=2)
    wait_until(lambda: len(site.hits) > 20)
    second = Spider(folder, server, "Login", f"{site.url}/login")
    wait_until(lambda: len(site.logins) == 2)
    site.latency = 0.02
    assert all(spider.finish().count("/private/") > 10 for spider in (first, second))
    assert [json.loads(item)["text"] for item in take_items(folder)] == ["Secret"] * (PAGES + 1)


def test_a_login_that_fails_after_a_restart_spends_no_stored_request(folder, site):
    server = folder.serve()
    Spider(folder, server, "LoginFirst", f"{site.url}/login", CLOSESPIDER_ITEMCOUNT=20).process.wait(120)
    site.is_login_down = True
    spider = Spider(folder, server, "LoginFirst", f"{site.url}/login")
    spider.process.wait(120)
    assert "Spider closed (login_failed)" in spider.log.read_text()
    site.is_login_down = False
    for _ in range(2):
        Spider(folder, server, "LoginFirst", f"{site.url}/login").finish()
    assert [json.loads(item)["text"] for item in take_items(folder)] == ["Secret"] * (PAGES + 1)


def test_requests_that_are_added_one_by_one_when_idle_go_on_after_a_restart(folder, site):
    server = folder.serve()
    Spider(folder, server, "Idle", f"{site.url}/idle", CLOSESPIDER_ITEMCOUNT=8).process.wait(120)
    Spider(folder, server, "Idle", f"{site.url}/idle").finish()
    assert len(take_items(folder)) == 21


def test_a_csv_feed_keeps_its_columns(folder, site):
    (folder.folder / "items.csv").write_bytes(b"sale,url\r\n1,2\r\n")
    url = f"{site.url}/one"
    Spider(folder, folder.serve(), "Listed", url, FEEDS={"items.csv": {"format": "csv"}}).finish()
    assert list(map(json.loads, take_items(folder, "items.csv"))) == [
        {"sale": "1", "url": "2"},
        {"sale": "", "url": url},
    ]


@pytest.mark.parametrize("name", ["Listed", "LoginAndList"])
def test_a_long_list_of_unfiltered_requests_is_fetched_once(folder, site, name):
    server = folder.serve()
    urls = [f"{site.url}/private/{number}" for number in range(1, 101)]
    start_urls = urls if name == "Listed" else [f"{site.url}/login"]
    spider = Spider(folder, server, name, *start_urls, CLOSESPIDER_ITEMCOUNT=20)
    spider.process.wait(120)
    assert len(site.hits) < 80
    Spider(folder, server, name, *start_urls).finish()
    assert sorted(json.loads(item)["url"] for item in take_items(folder)) == sorted(urls)
    assert [site.hits.count(url.removeprefix(site.url)) for url in urls] == [1] * len(urls)


def test_a_slow_host_does_not_set_the_pace(folder, site):
    with serving("127.0.0.2") as slow:
        # Its pages never come, once it has given enough links to fill the downloader.
        slow.latencies = {f"/page/{number}": 1000 for number in range(32, PAGES + 1)}
        slow.latency = 0
        starts = f"{slow.url}/page/0", f"{site.url}/page/0"
        spider = Spider(folder, folder.serve(), "Links", *starts, CONCURRENT_REQUESTS_PER_DOMAIN=CONCURRENCY // 2)
        wait_until(lambda: len(set(site.hits)) > PAGES)
        spider.kill()


def test_nothing_is_lost_when_redis_goes_back_to_an_older_snapshot(job, site):
    site.latency = 0.05
    spider = Spider(job, job.serve(), "Links", f"{site.url}/page/0")
    wait_until(lambda: len(site.hits) > 20)
    job.redis("save")
    wait_until(lambda: len(site.hits) > 100)
    job.redis_process.kill()
    job.redis_process.wait()
    job.start_redis()
    spider.finish()
    expect_every_page(job, site, repeats=PAGES)


def test_the_token_is_sent_and_a_wrong_one_stops_the_spider(folder, site):
    folder.environment["CRAWLER_API_TOKEN"] = "right\n"
    server = folder.serve()
    assert "Crawled (200)" in Spider(folder, server, "Listed", site.url).finish()
    folder.environment["CRAWLER_API_TOKEN"] = "wrong"
    assert "set CRAWLER_API_TOKEN to the token" in Spider(folder, server, "Listed", site.url).refusal()


def test_an_engine_that_lacks_a_part_stops_the_spider(folder, site):
    spider = Spider(folder, folder.serve(), "Listed", site.url, DOWNLOADER="__main__.DownloaderWithoutSlots")
    assert "has no `downloader.slots`" in spider.refusal()


def test_a_feed_that_cannot_survive_a_kill_is_named_at_the_start(folder, site):
    feeds = {"a.json": {"format": "json"}, "b.jl": {"format": "jl", "overwrite": True}, "c.csv": {"format": "csv"}}
    url = f"{site.url}/one"
    log = Spider(folder, folder.serve(), "Listed", url, FEEDS=feeds).finish()
    start = log[: log.index("Crawled")]
    assert [f"The feed {name} cannot survive" in start for name in feeds] == [True, True, False]
    assert "`-o items.jsonl`" in start and json.loads((folder.folder / "a.json").read_text()) == [{"url": url}]


def test_a_torn_line_is_moved_aside_and_a_whole_one_is_kept(folder, site):
    starts = {"a.jl": '{"url": 1}\n{"ur', "b.jl": '{"url": 1}', "c.csv": 'url\r\n1\r\n"two\nli'}
    for name, start in starts.items():
        (folder.folder / name).write_bytes(start.encode())
    url = f"{site.url}/one"
    Spider(folder, folder.serve(), "Listed", url, FEEDS={name: {"format": name[2:]} for name in starts}).finish()
    for name in starts:
        assert [str(json.loads(item)["url"]) for item in take_items(folder, name)] == ["1", url]
    torn = {path.name: path.read_text() for path in folder.folder.glob("*.torn")}
    assert torn == {"a.jl.torn": '{"ur\n', "c.csv.torn": '"two\nli\n'}


def test_higher_priorities_go_first(folder, site):
    # Scrapy 2.14 waits for 0.1 s before each callback.
    site.latency = 0.2
    Spider(folder, folder.serve(), "Priorities", site.url, CONCURRENT_REQUESTS=1).finish()
    order = [int(path.removeprefix("/priority/")) for path in site.hits[1:]]
    # The next request is on its way before a response is parsed.
    assert order.index(100) <= 3
    assert [priority for priority in order if priority != 100] == [7, 4, 3, 2, 1, 0, -1, -5]


def test_a_spider_that_is_stopped_repeats_nothing(folder, site):
    server = folder.serve()
    spider = Spider(folder, server, "Links", f"{site.url}/page/0", CRAWLER_LEASE=1000)
    wait_until(lambda: len(site.hits) > 50)
    spider.process.send_signal(signal.SIGINT)
    spider.process.wait(120)
    Spider(folder, server, "Links", f"{site.url}/page/0").finish()
    expect_every_page(folder, site, repeats=0)


def test_processes_share_a_crawl_and_a_slow_page_keeps_its_lease(job, site):
    site.latencies["/page/2"] = 12
    spiders = [Spider(job, job.serve(), "Links", f"{site.url}/page/0", CRAWLER_LEASE=8) for _ in range(2)]
    assert all("Crawled (200)" in spider.finish() for spider in spiders)
    # Both may have made the opening at once.
    expect_every_page(job, site, repeats=1)
    assert site.hits.count("/page/2") == 1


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
    wait_until(lambda: "/chain/7" in site.hits)
    spider.process.kill()
    Spider(folder, server, "Chain", site.url).finish()
    assert folder.json("stats")["pages"]["fetched"] == 10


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
