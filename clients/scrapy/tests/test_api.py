"""`crawler serve`, as a client in another language sees it."""

import json
import re
import signal
import time
import urllib.request

import grpc
import pytest
from conftest import wait_until

OK, SKIPPED = 0, 1


class Client:
    def __init__(self, pb, server):
        self.pb = pb
        self.api = server.api

    def info(self, url, metadata=None, **fields):
        lists = {name: self.pb.StringList(values=values) for name, values in (metadata or {}).items()}
        return self.pb.URLInfo(url=url, metadata=lists, **fields)

    def discover(self, *urls, **fields):
        batch = self.pb.DiscoveredBatch(ID="batch", items=[self.info(url, **fields) for url in urls])
        [ack] = self.api.PutDiscovered(iter([batch]))
        assert ack.ID == "batch"
        return list(ack.statuses)

    def known(self, url, date=0, **fields):
        item = self.pb.URLItem(known=self.pb.KnownURLItem(info=self.info(url, **fields), refetchable_from_date=date))
        [ack] = self.api.PutURLs(iter([item]))
        assert (ack.ID, ack.status) == (url, OK)

    def get(self, **params):
        return [info.url for info in self.api.GetURLs(self.pb.GetParams(**params))]

    def status(self, url, **fields):
        return self.api.GetURLStatus(self.pb.URLStatusRequest(url=url, **fields))

    def stats(self, **fields):
        stats = self.api.GetStats(self.pb.QueueWithinCrawlParams(**fields))
        return stats.size, stats.inProcess, stats.counts["completed"], stats.numberOfQueues

    def list(self, **params):
        return [item.known.info.url for item in self.api.ListURLs(self.pb.ListUrlParams(**params))]


def code_of(call):
    with pytest.raises(grpc.RpcError) as raised:
        call()
    return raised.value.code()


def test_a_url_is_discovered_leased_and_completed(store, pb):
    client = Client(pb, store.serve("--delay", "0"))
    url = "http://a.test:8080/page"
    assert client.discover(url, url + "?utm_source=x#top", metadata={"depth": ["1", "é"]}) == [OK, SKIPPED]
    [leased] = client.api.GetURLs(pb.GetParams())
    assert leased == client.info(url, {"depth": ["1", "é"]}, key="a.test", crawlID="DEFAULT")
    assert (client.get(), client.stats()) == ([], (1, 1, 0, 1))

    client.known(url, metadata={"status": ["200"]})
    item = client.status(url)
    assert item.known == pb.KnownURLItem(info=client.info(url, {"status": ["200"]}, key="a.test", crawlID="DEFAULT"))
    assert abs(item.creation_date - time.time()) < 100
    assert (client.discover(url), client.stats()) == ([SKIPPED], (0, 0, 1, 1))
    assert code_of(lambda: client.status("http://a.test/other")) == grpc.StatusCode.NOT_FOUND


def test_a_queue_is_served_by_date_and_a_lease_runs_out(store, pb):
    client = Client(pb, store.serve("--delay", "0"))
    now = int(time.time())
    client.discover("http://a.test/now")
    for name, date in [("late", now - 10), ("never", 2**64 - 1), ("early", now - 1000)]:
        client.known(f"http://a.test/{name}", date)
    assert client.get(max_urls_per_queue=1, delay_requestable=1) == ["http://a.test/early"]
    wait_until(lambda: client.stats()[1] == 0)
    assert client.get() == ["http://a.test/early", "http://a.test/late", "http://a.test/now"]


def test_crawls_and_queues_are_kept_apart_listed_and_deleted(store, pb):
    client = Client(pb, store.serve())
    api = client.api
    urls = [f"http://a.test/Page{number}" for number in range(700)]
    assert client.discover(*urls, key="one") == client.discover(*urls, key="one", crawlID="news") == [OK] * 700
    client.known("http://b.test/", crawlID="DEFAULT")
    assert list(api.ListCrawls(pb.Local()).values) == ["DEFAULT", "news"]
    assert list(api.ListQueues(pb.Pagination()).values) == ["one"]
    assert list(api.ListQueues(pb.Pagination(include_inactive=True, start=1)).values) == ["one"]
    assert client.get(crawlID="news", key="one", max_urls_per_queue=2) == urls[:2]

    pages = [client.list(key="one", start=start, size=300) for start in (0, 300, 600)]
    assert sorted(sum(pages, [])) == sorted(urls)
    assert len(client.list()) == 100
    assert (client.list(filter="page699"), client.list(filter="page699", ignoreCase=True)) == ([], urls[699:])
    assert [api.CountURLs(pb.CountUrlParams(filter=text)).value for text in ("", "Page69")] == [701, 11]

    assert api.DeleteQueue(pb.QueueWithinCrawlParams()).value == 0
    assert api.DeleteQueue(pb.QueueWithinCrawlParams(key="one")).value == 700
    assert (client.stats(), client.discover(urls[0], key="one")) == ((0, 0, 1, 1), [OK])
    assert [api.PurgeURLs(pb.PurgeUrlParams(days=days)).value for days in (2**32 - 1, 1, 0)] == [0, 0, 2]
    assert client.discover("http://b.test/", "http://b.test/") == [OK, SKIPPED]
    assert api.DeleteCrawl(pb.DeleteCrawlMessage(value="news")).value == 700
    assert list(api.ListCrawls(pb.Local()).values) == ["DEFAULT"]


def test_urls_dates_and_rules_survive_a_kill(store, pb):
    server = store.serve("--delay", "1h")
    client = Client(pb, server)
    later = int(time.time()) + 1000
    client.api.BlockQueueUntil(pb.BlockQueueParams(key="blocked", time=later))
    client.api.SetCrawlLimit(pb.CrawlLimitParams(key="limited", limit=1))
    for key in ("limited", "quick"):
        client.api.SetDelay(pb.QueueDelayParams(key=key, delay_requestable=0))
    client.discover(*[f"http://{host}/{page}" for host in ("blocked", "limited", "quick", "slow") for page in (1, 2)])
    client.known("http://dated/", later)
    for url in client.get(max_urls_per_queue=1):
        client.known(url)
    client.api.SetActive(pb.Active(state=False))
    server.kill()

    client = Client(pb, store.serve("--delay", "1h"))
    assert (client.api.GetActive(pb.Local()).state, client.get()) == (False, [])
    client.api.SetActive(pb.Active(state=True))
    assert client.get() == ["http://quick/2"]
    assert client.status("http://dated/").known.refetchable_from_date == later
    client.api.SetDelay(pb.QueueDelayParams(delay_requestable=0, crawlID="other"))
    assert client.get() == []
    client.api.SetDelay(pb.QueueDelayParams(delay_requestable=0))
    assert client.get() == ["http://slow/2"]
    assert "blocked until" in store.json("explain", "http://blocked/1")["reason"]


def test_a_kill_in_a_stream_loses_no_acknowledged_url(store, pb):
    server = store.serve()
    urls = (f"http://h{number % 50}.test/{number}" for number in range(10**9))
    items = (pb.URLItem(discovered=pb.DiscoveredURLItem(info=pb.URLInfo(url=url))) for url in urls)
    acknowledged = set()
    with pytest.raises(grpc.RpcError):
        for ack in server.api.PutURLs(items):
            acknowledged.add(ack.ID)
            if len(acknowledged) == 3000:
                server.kill()
    assert acknowledged <= set(Client(pb, store.serve()).get())


def test_servers_share_a_job(job, pb):
    servers = [job.serve("--delay", "0") for _ in range(2)]
    one, other = (Client(pb, server) for server in servers)
    assert list(one.api.ListNodes(pb.Empty()).values) == sorted(server.address for server in servers)
    assert one.discover("http://a.test/1") + other.discover("http://a.test/1", "http://a.test/2") == [OK, SKIPPED, OK]
    assert other.get(max_urls=1) + one.get(delay_requestable=1) == ["http://a.test/1", "http://a.test/2"]
    one.known("http://a.test/1")
    servers[0].kill()
    wait_until(lambda: other.get() == ["http://a.test/2"])
    assert other.stats() == (1, 1, 1, 1)


def test_a_server_that_stalls_in_its_turn_goes_on_afterwards(job, pb):
    stalling, steady = (job.serve("--delay", "0") for _ in range(2))
    urls = [f"http://a.test/{number}" for number in range(20_000)]
    Client(pb, steady).discover(*urls)
    reads_before = job.table_reads()
    leases = stalling.api.GetURLs(pb.GetParams(delay_requestable=1000))
    # Only this lease reads the table, and it takes a hundred round trips to Redis.
    wait_until(lambda: job.table_reads() > reads_before)
    stalling.process.send_signal(signal.SIGSTOP)
    Client(pb, steady).known(urls[-1])
    stalling.process.send_signal(signal.SIGCONT)
    assert [info.url for info in leases][: len(urls) - 1] == urls[:-1]
    assert Client(pb, stalling).stats() == (19_999, 19_999, 1, 1)


def test_raw_keys_and_exact_dedup_stay_with_the_frontier(store, pb):
    store.serve("--keys", "raw", "--dedup", "exact").kill()
    client = Client(pb, store.serve())
    assert client.discover("http://a.test/", "http://a.test/#top", "http://a.test/") == [OK, OK, SKIPPED]
    assert client.discover("any text", "", key="queue") == [OK, SKIPPED]
    assert store.json("stats")["filter"]["dedup"] == "exact"
    store.processes[-1].kill()
    store.processes[-1].wait()
    refused = store.run("serve", "--api", "127.0.0.1:0", "--keys", "url")
    assert refused.returncode == 2 and "begun with the other kind" in refused.stderr


def test_what_is_past_a_limit_gets_a_status_and_harms_nothing(folder, pb):
    server = folder.serve()
    client = Client(pb, server)
    assert client.discover("http://a.test/", metadata={"big": ["x" * 70_000]}) == [SKIPPED]
    assert "its metadata is longer than 65536 bytes" in server.log.read_text()
    assert [ack.status for ack in client.api.PutURLs(iter([pb.URLItem()]))] == [SKIPPED]
    batches = [pb.DiscoveredBatch(items=[client.info(url)]) for url in ("http://a.test/", "x" * 5_000_000)]
    assert code_of(lambda: list(client.api.PutDiscovered(iter(batches)))) == grpc.StatusCode.OUT_OF_RANGE
    assert code_of(lambda: client.api.SetDelay(pb.QueueDelayParams(key="k" * 256))) == grpc.StatusCode.INVALID_ARGUMENT
    client.api.SetLogLevel(pb.LogLevelParams(level=pb.LogLevelParams.DEBUG))
    assert client.get() == ["http://a.test/"]
    assert "leased: 1" in server.log.read_text()


def test_a_completion_with_too_much_metadata_ends_its_lease_and_says_why(folder, pb):
    client = Client(pb, folder.serve())
    client.discover("http://a.test/")
    client.get()
    item = pb.URLItem(known=pb.KnownURLItem(info=client.info("http://a.test/", {"big": ["x" * 70_000]})))
    [ack] = client.api.PutURLs(iter([item]))
    assert (ack.status, client.stats()) == (SKIPPED, (0, 0, 1, 1)) and "metadata is longer" in ack.reason


def test_stormcrawler_gets_a_page_under_the_spelling_that_works(store, pb):
    client = Client(pb, store.serve("--delay", "0"))
    later = int(time.time()) + 1000
    first_spellings = ["http://a.test/moved?a=1&b=2", "http://a.test/banned?utm_source=x"]
    client.discover(*first_spellings, metadata={"depth": ["1"]})
    assert client.get() == first_spellings
    client.known(first_spellings[0], later, metadata={"_redirTo": ["/moved?b=2&a=1"]})
    client.known(first_spellings[1], metadata={"error.cause": ["robots.txt"]})
    leased = [(info.url, list(info.metadata)) for info in client.api.GetURLs(pb.GetParams())]
    assert leased == [("http://a.test/moved?b=2&a=1", ["depth"]), ("http://a.test/banned", ["depth"])]
    assert first_spellings[1] in store.json("explain", "http://a.test/banned")["reason"]


def test_a_client_may_compress_and_send_a_batch_of_any_size(folder, pb):
    client = Client(pb, folder.serve())
    urls = [f"http://a.test/{number % 9000}" for number in range(10_000)]
    batches = [pb.DiscoveredBatch(items=[client.info(url) for url in some]) for some in (urls, urls[:1])]
    acks = client.api.PutDiscovered(iter(batches), compression=grpc.Compression.Gzip)
    assert [list(ack.statuses) for ack in acks] == [[OK] * 9000 + [SKIPPED] * 1000, [SKIPPED]]
    assert client.get() == urls[:9000]


def test_other_machines_need_a_token_or_a_trusted_network(folder, pb):
    refused = folder.run("serve", "--api", "0.0.0.0:0")
    assert refused.returncode == 2 and "--trusted-network" in refused.stderr and not (folder.folder / "crawl").exists()

    folder.environment["CRAWLER_API_TOKEN"] = "secret"
    api = folder.serve().api
    for headers in ([], [("authorization", "Bearer secre")], [("authorization", "secret")]):
        code = code_of(lambda headers=headers: api.GetActive(pb.Local(), metadata=headers))
        assert code == grpc.StatusCode.UNAUTHENTICATED
    assert api.GetActive(pb.Local(), metadata=[("authorization", "Bearer secret")]).state


def test_a_full_redis_is_freed_through_the_api(job, pb):
    client = Client(pb, job.serve())
    client.discover(*[f"http://a.test/{number}" for number in range(60)], metadata={"big": ["x" * 60_000]})
    job.redis("config", "set", "maxmemory", "4mb")
    assert code_of(lambda: client.discover("http://b.test/")) == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert client.api.DeleteCrawl(pb.DeleteCrawlMessage()).value == 60
    assert client.discover("http://b.test/") == [OK]


def test_a_client_that_does_not_read_holds_up_only_itself(folder, pb):
    client = Client(pb, folder.serve())
    client.discover(*[f"http://a.test/{number}" for number in range(60)], metadata={"big": ["x" * 60_000]})
    unread_lists = [client.api.ListURLs(pb.ListUrlParams()) for _ in range(8)]
    sent = 0

    def batches():
        nonlocal sent
        while True:
            sent += 1
            yield pb.DiscoveredBatch(ID="x" * 100_000)

    unread_acks = client.api.PutDiscovered(batches())
    wait_until(lambda: sent > 0)
    sent_before = 0
    # The server has stopped reading that call once it answers many others without taking any more of it.
    while sent != sent_before:
        assert sent < 3000, "the server keeps reading"
        sent_before = sent
        for _ in range(200):
            assert client.stats() == (60, 0, 0, 1)
    assert client.discover("http://b.test/") == [OK]
    for call in [*unread_lists, unread_acks]:
        call.cancel()


def test_the_other_commands_read_a_served_frontier(store, pb):
    server = store.serve("--listen", "127.0.0.1:0")
    client = Client(pb, server)
    client.discover("http://a.test/1?b=1&a=2", "http://a.test/1?a=2&b=1", "http://a.test/2", metadata={"n": ["1"]})
    client.known("http://a.test/2")
    client.discover("http://b.test/\x1b[2J", key="<b>\x1b", crawlID="news")

    stats = store.json("stats")
    assert (stats["pages"]["pending"], stats["pages"]["fetched"], stats["links"]["hit_rate"]) == (2, 1, 0.25)
    explained = store.json("explain", "http://a.test/1?a=2&b=1")
    assert (explained["fate"], explained["original_fate"]) == ("duplicate", "pending")
    assert explained["items"][0]["metadata"] == {"n": ["1"]}
    assert "completed by a client" in store.run("explain", "http://a.test/2").stdout
    assert store.json("explain", "http://b.test/\x1b[2J")["items"][0]["crawl"] == "news"
    assert store.json("explain", "http://a.test/3")["fate"] == "never_admitted"
    rows = map(json.loads, store.run("export", "seen", "--format", "jsonl").stdout.splitlines())
    assert sorted(row["state"] for row in rows) == ["completed", "pending", "pending"]
    pending, hosts = store.run("export", "pending").stdout, store.run("stats", "--by-host").stdout
    assert len(pending.splitlines()) == 2 and "in news" in hosts and "\x1b" not in pending + hosts
    report = store.run("report", "-o", "-").stdout
    assert "Running" in report and "&lt;b&gt;" in report and "No seed" not in report
    live = re.search(r"live report is at (\S+)", server.log.read_text())[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert "crawler_pending_urls 2" in opener.open(live + "metrics").read().decode()

    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait() == 143 and "Stopped: 2 URLs pending, 1 completed." in server.log.read_text()
    refused = store.run("run", "http://127.0.0.1:1/")
    assert refused.returncode == 1 and "go on with `crawler serve`" in refused.stderr
