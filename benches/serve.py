#!/usr/bin/env python3
"""Measures `crawler serve` and the Scrapy scheduler. It needs `pip install './clients/scrapy[dev]'`, and Linux.

Usage:
  serve.py BINARY put [ADDRESS]   store discovered URLs, beside SQLite or an empty URL Frontier service at ADDRESS
  serve.py BINARY pending         store ten million URLs, kill the server, and lease and complete some
  serve.py BINARY reschedule      give a million URLs fifty new dates each, and then delete them
  serve.py BINARY calls           time calls beside many crawls, a long queue, and another client's large call
  serve.py BINARY scrapy          crawl with Scrapy's own scheduler and with ours
"""

import asyncio
import importlib
import json
import random
import re
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc
from grpc_tools import protoc

REPOSITORY = Path(__file__).resolve().parent.parent
ROUNDS = 3
HOSTS = 10_000
LINKS_PER_PAGE = 100
SITE_PAGES = 3000


@contextmanager
def running(command, folder, words):
    """Gives the process and its output, once that has `words`."""
    log = Path(folder, f"{time.monotonic_ns()}.log")
    with open(log, "w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        while words not in log.read_text():
            assert process.poll() is None, log.read_text()
            time.sleep(0.01)
        yield process, log.read_text()
    finally:
        process.kill()
        process.wait()


@contextmanager
def serving(binary, folder, *flags):
    with running([binary, "serve", "--api", "127.0.0.1:0", *flags], folder, "API is at") as (process, log):
        yield process, re.search(r"API is at (\S+)", log)[1]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


def peak_mebibytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) // 1024


def bytes_in(folder):
    """A server may remove files meanwhile."""
    total = 0
    for file in Path(folder).rglob("*"):
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def schema():
    with tempfile.TemporaryDirectory() as folder:
        protoc.main(["protoc", f"-I{REPOSITORY}/src/serve", f"--python_out={folder}", "urlfrontier.proto"])
        sys.path.append(folder)
        return importlib.import_module("urlfrontier_pb2")


def pages(count, new_share):
    """The links of each page. Four in five stay on its host, and those that are not new repeat an earlier one."""
    rng = random.Random(1)
    made = [0] * HOSTS
    for _ in range(count):
        own_host = rng.randrange(HOSTS)
        links = []
        for _ in range(LINKS_PER_PAGE):
            host = own_host if rng.random() < 0.8 else rng.randrange(HOSTS)
            if rng.random() < new_share or not made[host]:
                made[host] += 1
                number = made[host]
            else:
                number = rng.randint(1, made[host])
            links.append(f"https://www.site-{host}.test/articles/{number * 2654435761 % 2**32:x}/a-title-{number}.html")
        yield links


def encoded(pb, links):
    return pb.DiscoveredBatch(items=[{"url": url} for url in links]).SerializeToString()


def method(address, kind, name, answer):
    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    return getattr(channel, kind)(f"/urlfrontier.URLFrontier/{name}", None, answer.FromString)


def send(pb, address, batches):
    """The URLs a second, and how many were new."""
    started = time.monotonic()
    acks = method(address, "stream_stream", "PutDiscovered", pb.BatchAck)(iter(batches))
    new = sum(list(ack.statuses).count(pb.AckMessage.OK) for ack in acks)
    return len(batches) * LINKS_PER_PAGE / (time.monotonic() - started), new


def store_in_sqlite(folder, all_links):
    """As a frontier in the client's own process would: a table by URL, an index by date, and a commit for each page."""
    database = sqlite3.connect(Path(folder, "frontier.sqlite"))
    database.executescript("""
        pragma journal_mode = wal; pragma synchronous = normal; pragma cache_size = -262144;
        create table urls (queue text, url text, date integer, primary key (queue, url)) without rowid;
        create index by_date on urls (queue, date);
    """)
    rows = [[(url.split("/")[2], url, date) for url in links] for date, links in enumerate(all_links)]
    started = time.monotonic()
    for page in rows:
        with database:
            database.executemany("insert or ignore into urls values (?, ?, ?)", page)
    return len(rows) * LINKS_PER_PAGE / (time.monotonic() - started), database.total_changes


def put(binary, peer=None):
    pb = schema()
    all_links = list(pages(10_000, new_share=0.5))
    batches = [encoded(pb, links) for links in all_links]
    rates = {"in a folder": [], "with --dedup exact": [], "in Redis": [], "the peer": []}
    for _ in range(ROUNDS):
        port = str(free_port())
        job = ["--redis", f"127.0.0.1:{port}", "--job", "bench"]
        results = []
        with tempfile.TemporaryDirectory() as folder:
            for flags in (["--state", "bloom"], ["--state", "exact", "--dedup", "exact"]):
                with serving(binary, folder, *flags) as (_, address):
                    results.append(send(pb, address, batches))
            redis = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
            with (
                running(redis, folder, "Ready to accept"),
                serving(binary, folder, *job, "--state", "w") as (_, address),
            ):
                results.append(send(pb, address, batches))
            if peer:
                results.append(send(pb, peer, batches))
                method(peer, "unary_unary", "DeleteCrawl", pb.Long)(b"")
            else:
                results.append(store_in_sqlite(folder, all_links))
        assert len({new for _, new in results}) == 1, results
        for of_kind, (rate, _) in zip(rates.values(), results):
            of_kind.append(rate)
    for kind, of_kind in rates.items():
        ratio = statistics.median(ours / theirs for ours, theirs in zip(of_kind, rates["the peer"]))
        print(f"{kind}: {statistics.median(of_kind):,.0f} URLs a second, {ratio:.2f} times the peer")


def pending(binary):
    pb = schema()
    batches = [encoded(pb, links) for links in pages(100_000, new_share=1)]
    with tempfile.TemporaryDirectory() as folder:
        with serving(binary, folder) as (process, address):
            rate, new = send(pb, address, batches)
            peak = peak_mebibytes(process)
        disk = bytes_in(folder)
        print(f"{new:,} URLs at {rate:,.0f} a second: a peak of {peak} MiB, and {disk // new} bytes of disk each")

        started = time.monotonic()
        with serving(binary, folder, "--delay", "0") as (process, address):
            print(f"serving again {time.monotonic() - started:.1f} s after kill -9")
            get_urls = method(address, "unary_stream", "GetURLs", pb.URLInfo)
            put_urls = method(address, "stream_stream", "PutURLs", pb.AckMessage)
            started = time.monotonic()
            completed = 0
            while completed < 50_000:
                leased = get_urls(pb.GetParams(max_queues=100, max_urls_per_queue=10).SerializeToString())
                items = [pb.URLItem(known={"info": info}).SerializeToString() for info in leased]
                completed += len(list(put_urls(iter(items))))
            rate = completed / (time.monotonic() - started)
            print(
                f"one Python client leases and completes {rate:,.0f} a second: a peak of {peak_mebibytes(process)} MiB"
            )


def seconds_to_restart(binary, folder):
    started = time.monotonic()
    with serving(binary, folder):
        return time.monotonic() - started


def exchange_of(pb, urls, date):
    items = [{"known": {"info": {"url": url}, "refetchable_from_date": date}} for url in urls]
    return pb.ExchangeRequest(items=items).SerializeToString()


def reschedule(binary):
    pb = schema()
    all_links = list(pages(10_000, new_share=1))
    urls = [url for links in all_links for url in links]
    # Both dates take five bytes, so the next round's messages are made by replacing one with the other.
    dates = [2_000_000_000 + number for number in range(50)]
    as_field = [pb.KnownURLItem(refetchable_from_date=date).SerializeToString() for date in dates]
    first_round = [exchange_of(pb, urls[start : start + 2000], dates[0]) for start in range(0, len(urls), 2000)]
    with tempfile.TemporaryDirectory() as folder:
        with serving(binary, folder) as (_, address):
            send(pb, address, [encoded(pb, links) for links in all_links])
        restart = seconds_to_restart(binary, folder)
        with serving(binary, folder):
            # By then the journal has gone, so this is the least that they take.
            time.sleep(5)
        at_first = bytes_in(folder)
        print(f"at first: {at_first >> 20} MiB, and a restart after kill -9 in {restart:.2f} s")

        peak = 0
        with serving(binary, folder) as (process, address):
            exchange = method(address, "unary_unary", "Exchange", pb.ExchangeAnswer)
            started = time.monotonic()
            for field in as_field:
                for message in first_round:
                    assert set(exchange(message.replace(as_field[0], field)).statuses) == {pb.AckMessage.OK}
                    peak = max(peak, bytes_in(folder))
            rate = len(dates) * len(urls) / (time.monotonic() - started)
            print(f"rescheduled {rate:,.0f} a second, with a peak of {peak_mebibytes(process)} MiB of memory")
        print(f"disk: {bytes_in(folder) / at_first:.2f} times as much at the end, and {peak / at_first:.2f} at most")
        print(f"a restart after kill -9 in {seconds_to_restart(binary, folder):.2f} s")

        with serving(binary, folder) as (_, address):
            assert method(address, "unary_unary", "DeleteCrawl", pb.Long)(b"").value == len(urls)
            time.sleep(5)
            print(f"five seconds after deleting the crawl: {bytes_in(folder) >> 10} KiB")


def milliseconds(call, times=200):
    """The median."""
    durations = []
    for _ in range(times):
        started = time.monotonic()
        call()
        durations.append(1000 * (time.monotonic() - started))
    return statistics.median(durations)


def time_calls(pb, address, crawls, queue_length):
    put_discovered = method(address, "stream_stream", "PutDiscovered", pb.BatchAck)
    put_urls = method(address, "stream_stream", "PutURLs", pb.AckMessage)
    get_urls = method(address, "unary_stream", "GetURLs", pb.URLInfo)
    set_delay = method(address, "unary_unary", "SetDelay", pb.Empty)
    numbers = iter(range(10**9))

    def discover(count, **fields):
        items = [{"url": f"http://a.test/{next(numbers)}", **fields} for _ in range(count)]
        list(put_discovered(iter([pb.DiscoveredBatch(items=items).SerializeToString()])))

    def lease(count):
        leased = list(get_urls(pb.GetParams(max_urls=count, crawlID="DEFAULT").SerializeToString()))
        assert len(leased) == count
        return leased

    for number in range(crawls):
        set_delay(pb.QueueDelayParams(crawlID=f"crawl-{number}").SerializeToString())
        discover(1, crawlID=f"crawl-{number}")
    for _ in range(queue_length // 10_000):
        discover(10_000, first_date=1000)
    # A quarter of the queue is completed, and then URLs come that go before all of those.
    for _ in range(queue_length // 40_000):
        list(put_urls(pb.URLItem(known={"info": info}).SerializeToString() for info in lease(10_000)))
    put = milliseconds(lambda: discover(1))
    get = []
    for _ in range(20):
        discover(300, first_date=999)
        get.append(milliseconds(lambda: lease(332), times=1))
    print(
        f"  {crawls:,} crawls, a queue of {queue_length:,}: a put {put:.2f} ms, 332 leases {statistics.median(get):.1f} ms"
    )

    large_call = threading.Thread(target=lambda: next(get_urls(b"")))
    get_active = method(address, "unary_unary", "GetActive", pb.Boolean)
    large_call.start()
    waits = [0]
    while large_call.is_alive():
        waits.append(milliseconds(lambda: get_active(b""), times=1))
    print(f"    while a client leases all, another waits at most {max(waits):.0f} ms")


def calls(binary):
    pb = schema()
    for crawls, queue_length in [(1, 10_000), (2000, 500_000)]:
        port = str(free_port())
        redis = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
        for name, flags in [("in a folder", []), ("in Redis", ["--redis", f"127.0.0.1:{port}", "--job", "bench"])]:
            with (
                tempfile.TemporaryDirectory() as folder,
                running(redis, folder, "Ready to accept"),
                serving(binary, folder, "--delay", "0", *flags) as (_, address),
            ):
                print(name)
                time_calls(pb, address, crawls, queue_length)


def page_of(number, is_large):
    """A large page has 10 kB, with 20 links of navigation and 10 to other pages. Any other has two links."""
    targets = [(2 * number + 1) % SITE_PAGES, (2 * number + 2) % SITE_PAGES]
    if is_large:
        targets += [*range(20), *random.Random(number).sample(range(SITE_PAGES), 8)]
    return "".join(f"<p>{'words ' * 50 * is_large}<a href=/page/{target}>link</a>" for target in targets).encode()


@contextmanager
def site(host, is_large=False, latency=0):
    """Gives the URL of its first page."""
    bodies = [page_of(number, is_large) for number in range(SITE_PAGES)]

    async def answer(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                body = bodies[int((await reader.readuntil(b"\r\n\r\n")).split()[1].removeprefix(b"/page/"))]
                await asyncio.sleep(latency)
                writer.write(
                    b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
                )
        writer.close()

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(answer, host, 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield f"http://{host}:{server.sockets[0].getsockname()[1]}/page/0"
    loop.call_soon_threadsafe(server.close)


def crawl(urls, settings):
    """The pages a second, by Scrapy's own clock."""
    settings = {"LOG_LEVEL": "INFO", "FEEDS": {"items.jsonl": {"format": "jsonlines"}}, **settings}
    spider = [sys.executable, REPOSITORY / "clients/scrapy/tests/spiders.py", "Links", json.dumps(settings), *urls]
    with tempfile.TemporaryDirectory() as folder:
        log = subprocess.run(spider, cwd=folder, capture_output=True, text=True, check=True).stderr
        items = len(Path(folder, "items.jsonl").read_text().splitlines())
    assert items == SITE_PAGES or "CLOSESPIDER_TIMEOUT" in settings, log
    return items / float(re.search(r"'elapsed_time_seconds': ([\d.]+)", log)[1])


def compare_schedulers(binary, name, urls, settings):
    pairs = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder, serving(binary, folder) as (_, address):
            ours = crawl(urls, {"SCHEDULER": "crawler_scrapy.Scheduler", "CRAWLER_FRONTIER": address, **settings})
        pairs.append((ours, crawl(urls, settings)))
    ratios = ", ".join(f"{ours / theirs:.2f}" for ours, theirs in pairs)
    print(f"{name}: {ratios} of the rate of Scrapy's own scheduler, which has {pairs[-1][1]:.0f} pages a second")


def scrapy(binary):
    for name, is_large in [("pages of one line", False), ("pages of 10 kB", True)]:
        with site("127.0.0.1", is_large) as url:
            compare_schedulers(binary, name, [url], {})
    for name, slow_latency, settings in [
        ("one host answers after 2 s", 2, {}),
        ("one host has a delay of 1 s", 0.05, {"DOWNLOAD_SLOTS": {"127.0.0.2": {"delay": 1}}}),
    ]:
        with ExitStack() as sites:
            latencies = {f"127.0.0.{number}": slow_latency if number == 2 else 0.05 for number in range(2, 7)}
            urls = [sites.enter_context(site(host, latency=latency)) for host, latency in latencies.items()]
            compare_schedulers(binary, f"{name}, beside four fast ones", urls, {"CLOSESPIDER_TIMEOUT": 10, **settings})


match sys.argv[1:]:
    case [binary, "put", *peer] if len(peer) <= 1:
        put(Path(binary).resolve(), *peer)
    case [binary, "pending"]:
        pending(Path(binary).resolve())
    case [binary, "reschedule"]:
        reschedule(Path(binary).resolve())
    case [binary, "calls"]:
        calls(Path(binary).resolve())
    case [binary, "scrapy"]:
        scrapy(Path(binary).resolve())
    case _:
        sys.exit(__doc__)
