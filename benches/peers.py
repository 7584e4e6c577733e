#!/usr/bin/env python3
"""Measures the binary on input of your own, beside what you would use otherwise.

Usage:
  peers.py BINARY site [FOLDER]   crawl a folder of HTML behind nginx, beside wget2 (default: the Rust documentation)
  peers.py BINARY text FOLDER     get its text, beside Scrapy with trafilatura (pip install scrapy trafilatura)
  peers.py BINARY check [FOLDER]  check its links, beside a plain crawl, and beside lychee on the files that it reaches
  peers.py BINARY list FILE       deduplicate a list of URLs, beside sort -u
  peers.py BINARY learn URL       crawl a site that you run, with and without --learn skip
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

ROUNDS = 5
WHAT_IS_KEPT = ["", "--extract heading=h1", "--warc", "--text"]
ON_ONE_CORE = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))]
NGINX_CONFIG = """
daemon off;
master_process off;
pid {scratch}/nginx.pid;
events {{}}
http {{
    include /etc/nginx/mime.types;
    access_log off;
    sendfile on;
    tcp_nopush on;
    keepalive_requests 1000000;
    server {{
        listen 127.0.0.1:{port};
        root {site};
        # A site's own robots.txt may name sitemaps on other hosts.
        location = /robots.txt {{ return 204; }}
    }}
}}
"""
# As crawler does by default, wget2 follows links to pages only, and keeps no bodies.
WGET2 = [
    *"wget2 --quiet --recursive --level=0 --delete-after --max-threads=5".split(),
    *"--no-robots --no-proxy --no-hsts --no-hpkp --no-ocsp --no-metalink --no-local-db".split(),
    "--ignore-tags=audio,embed,form,iframe,img,link,meta,object,script,source,use,video",
]


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    mebibytes: float
    pages: int


def measure(command, inside=None, exit_codes=(0,), records=None):
    """Runs `command` in an empty folder. `records` is the file in which it writes a line for each page."""
    with tempfile.TemporaryDirectory(dir=inside) as folder:
        started = time.monotonic()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(command, cwd=folder, env={**os.environ, "LC_ALL": "C"}, **quiet)
        _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) not in exit_codes:
            sys.exit(f"`{' '.join(command)}` has failed")
        seconds = time.monotonic() - started
        pages = Path(folder, records).read_bytes().count(b"\n") if records else 0
        return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, pages)


def compare(label, pairs, figure):
    """Prints the medians of one figure of (ours, theirs) pairs, and of their ratios."""
    ours = [getattr(pair[0], figure) for pair in pairs]
    theirs = [getattr(pair[1], figure) for pair in pairs]
    ratios = sorted(our / their for our, their in zip(ours, theirs))
    print(
        f"{label}, {figure.replace('_', ' ')}: {statistics.median(ours):.1f} against {statistics.median(theirs):.1f}; "
        f"ratio {statistics.median(ratios):.3g}, from {ratios[0]:.3g} to {ratios[-1]:.3g}"
    )


def rust_docs():
    sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    return f"{sysroot}/share/doc/rust/html"


@contextmanager
def served(folder):
    """Gives the URL of the folder's first page behind nginx."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "nginx.conf")
        config.write_text(NGINX_CONFIG.format(scratch=scratch, port=port, site=Path(folder).resolve()))
        nginx = subprocess.Popen(["/usr/sbin/nginx", "-e", "/dev/null", "-c", config])
        try:
            time.sleep(1)
            yield f"http://127.0.0.1:{port}/index.html"
        finally:
            nginx.terminate()
            nginx.wait()


def plain_crawl(binary, url):
    return [*ON_ONE_CORE, binary, "run", url, "--delay", "0s", "--per-host", "32"]


def site(binary, folder=None):
    with served(folder or rust_docs()) as url:
        theirs = [*ON_ONE_CORE, *WGET2, url]
        for flags in WHAT_IS_KEPT:
            ours = plain_crawl(binary, url) + flags.split()
            pairs = [(measure(ours), measure(theirs, inside="/dev/shm")) for _ in range(ROUNDS)]
            label = " ".join(["crawler", *flags.split(), "beside wget2"])
            compare(label, pairs, "cpu_seconds")
            compare(label, pairs, "mebibytes")


def text(binary, folder):
    spider = str(Path(__file__).resolve().with_name("text_spider.py"))
    with served(folder) as url:
        ours = [*plain_crawl(binary, url), "--text"]
        theirs = [*ON_ONE_CORE, "scrapy", "runspider", spider, "-a", f"url={url}", "-o", "pages.jsonl", "--nolog"]
        pairs = [(measure(ours, records="crawl/pages.jsonl"), measure(theirs, records="pages.jsonl")) for _ in range(3)]
    for figure in ("pages", "cpu_seconds", "mebibytes"):
        compare("crawler --text beside Scrapy with trafilatura", pairs, figure)


def files_of_pages(binary, url, folder):
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(plain_crawl(binary, url), cwd=scratch, check=True, capture_output=True)
        records = [json.loads(line) for line in Path(scratch, "crawl/pages.jsonl").read_text().splitlines()]
    paths = {unquote(urlsplit(record["url"]).path) for record in records if record["status"] == 200}
    return sorted(folder + path for path in paths if path.endswith(".html"))


def check(binary, folder=None):
    folder = os.path.abspath(folder or rust_docs())
    with served(folder) as url, tempfile.NamedTemporaryFile("w") as files:
        ours = [*ON_ONE_CORE, binary, "check", url, "--offline"]
        pairs = [(measure(ours, exit_codes=(0, 1)), measure(plain_crawl(binary, url))) for _ in range(ROUNDS)]
        compare("check beside a plain crawl", pairs, "cpu_seconds")
        compare("check beside a plain crawl", pairs, "mebibytes")
        print(*files_of_pages(binary, url, folder), sep="\n", file=files, flush=True)
        lychee = [*ON_ONE_CORE, "lychee", "--offline", "--include-fragments", "--no-progress", "--root-dir", folder]
        pairs = [(measure(ours, exit_codes=(0, 1)), measure([*lychee, "--files-from", files.name], exit_codes=(0, 2)))]
        compare("check beside lychee", pairs, "cpu_seconds")
        compare("check beside lychee", pairs, "mebibytes")


def url_list(binary, file):
    file = os.path.abspath(file)
    with open(file, "rb") as lines:
        capacity = sum(1 for _ in lines)
    for flags in ([], ["--fixed", "--capacity", str(capacity)]):
        pairs = [(measure([binary, "dedup", *flags, file]), measure(["sort", "-u", file])) for _ in range(ROUNDS)]
        label = " ".join(["dedup", *flags, "beside sort -u"])
        compare(label, pairs, "seconds")
        compare(label, pairs, "mebibytes")


def crawl(binary, url, mode):
    """The number of requests for pages, and the distinct texts that they gave."""
    with tempfile.TemporaryDirectory() as state:
        flags = ["--state", state, "--learn", mode, "--delay", "0s", "--per-host", "1"]
        subprocess.run([binary, "run", url, *flags], check=True, capture_output=True)
        with open(f"{state}/pages.jsonl", encoding="utf-8") as lines:
            records = [json.loads(line) for line in lines]
    texts = {record["text_hash"] or record["content_hash"] for record in records if record["status"] == 200}
    return len(records), texts


def learn(binary, url):
    all_requests, all_texts = crawl(binary, url, "order")
    requests, texts = crawl(binary, url, "skip")
    print(f"{requests} of {all_requests} requests gave {len(texts & all_texts)} of {len(all_texts)} texts")


match sys.argv[1:]:
    case [binary, "site", *folder] if len(folder) <= 1:
        site(os.path.abspath(binary), *folder)
    case [binary, "text", folder]:
        text(os.path.abspath(binary), folder)
    case [binary, "check", *folder] if len(folder) <= 1:
        check(os.path.abspath(binary), *folder)
    case [binary, "list", file]:
        url_list(os.path.abspath(binary), file)
    case [binary, "learn", url]:
        learn(os.path.abspath(binary), url)
    case _:
        sys.exit(__doc__)
