#!/usr/bin/env python3
"""Measures `crawler serve` and the Scrapy scheduler. It needs `pip install './clients/scrapy[dev]'`, and Linux.

Usage:
  serve.py BINARY put [ADDRESS]   store discovered URLs, beside SQLite or an empty URL Frontier service at ADDRESS
  serve.py BINARY pending         store ten million URLs, kill the server, and lease and complete some
  serve.py BINARY scrapy          crawl with Scrapy's own scheduler and with ours
"""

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
import time
from contextlib import contextmanager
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
        disk = sum(file.stat().st_size for file in Path(folder).rglob("*"))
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


def write_site(folder):
    """Pages of 10 kB, each with 20 links of navigation and 10 to other pages."""
    rng = random.Random(1)
    Path(folder, "page").mkdir()
    for number in range(SITE_PAGES):
        targets = [*range(20), (2 * number + 1) % SITE_PAGES, (2 * number + 2) % SITE_PAGES]
        targets += [rng.randrange(SITE_PAGES) for _ in range(8)]
        links = "".join(f"<p>{'words ' * 50}<a href=/page/{target}>link</a>" for target in targets)
        Path(folder, "page", str(number)).write_text(links)


def crawl(port, settings):
    """The pages a second, by Scrapy's own clock."""
    spider = [
        sys.executable,
        REPOSITORY / "clients/scrapy/tests/spiders.py",
        "Links",
        f"http://127.0.0.1:{port}/page/0",
    ]
    with tempfile.TemporaryDirectory() as folder:
        settings = json.dumps({"LOG_LEVEL": "INFO", **settings})
        log = subprocess.run([*spider, settings], cwd=folder, capture_output=True, text=True, check=True).stderr
        assert len(Path(folder, "notes.txt").read_text().splitlines()) == SITE_PAGES, log
    return SITE_PAGES / float(re.search(r"'elapsed_time_seconds': ([\d.]+)", log)[1])


def scrapy(binary):
    port = free_port()
    pairs = []
    with tempfile.TemporaryDirectory() as folder:
        write_site(folder)
        server = f"access_log off; default_type text/html; server {{ listen 127.0.0.1:{port}; root {folder}; }}"
        config = Path(folder, "nginx.conf")
        config.write_text(
            f"daemon off; master_process off; error_log stderr notice; pid {folder}/pid; events {{}} http {{ {server} }}"
        )
        with running(["/usr/sbin/nginx", "-e", "stderr", "-c", config], folder, "nginx/"):
            for number in range(ROUNDS):
                with serving(binary, folder, "--state", str(number)) as (_, address):
                    ours = crawl(port, {"SCHEDULER": "crawler_scrapy.Scheduler", "CRAWLER_FRONTIER": address})
                pairs.append((ours, crawl(port, {})))
    for ours, theirs in pairs:
        print(f"{ours:.0f} pages a second, and {theirs:.0f} with Scrapy's own scheduler: {ours / theirs:.2f}")


match sys.argv[1:]:
    case [binary, "put", *peer] if len(peer) <= 1:
        put(Path(binary).resolve(), *peer)
    case [binary, "pending"]:
        pending(Path(binary).resolve())
    case [binary, "scrapy"]:
        scrapy(Path(binary).resolve())
    case _:
        sys.exit(__doc__)
