#!/usr/bin/env python3
"""Measures `--render` on a built site in a folder, which is served on loopback. It needs Linux.

Usage:
  render.py BINARY speed FOLDER auto|always   pages for each second of CPU time, beside Playwright (`pip install playwright`)
  render.py BINARY memory FOLDER              memory over 5,000 rendered pages

Both use the same browser, and count its processes. If the site names other hosts, run this in `unshare -n`.
"""

import asyncio
import ctypes
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROUNDS = 3
TABS = 2
MEMORY_PAGES = 5000
PR_SET_CHILD_SUBREAPER = 36
BROWSER = os.environ.get("BROWSER") or shutil.which("chromium-headless-shell") or shutil.which("chromium") or "chrome"


def serve(folder: str) -> str:
    """A path without a file and without an extension gets `index.html`, as an application's host would have it."""

    class Handler(SimpleHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def translate_path(self, path: str) -> str:
            file = Path(super().translate_path(path))
            return str(file if file.exists() or file.suffix else Path(folder, "index.html"))

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), lambda *args: Handler(*args, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/"


def cpu_seconds_of(command: list[str]) -> tuple[float, str]:
    """The CPU time of `command` and of all that it starts, orphans too, and its output."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    try:
        while True:
            os.wait()
    except ChildProcessError:
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, output


def crawl_command(binary: str, mode: str) -> list[str]:
    return [binary, "run", "--render", mode, "--browser", BROWSER, "--text", "--delay", "0s", "--output", "-"]


async def playwright_visit(urls: list[str]) -> None:
    """Prints a line for each page. It uses its tabs again, loads no images, and neither scrolls nor presses."""
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright:
        flags = ["--blink-settings=imagesEnabled=false"]
        browser = await playwright.chromium.launch(executable_path=BROWSER, args=flags)
        context = await browser.new_context()

        async def work() -> None:
            tab = await context.new_page()
            while urls:
                await tab.goto(urls.pop(), wait_until="networkidle")
                links = await tab.locator("a[href]").evaluate_all("links => links.map(link => link.href)")
                print(json.dumps({"url": tab.url, "bytes": len(await tab.content()), "links": len(links)}))

        await asyncio.gather(*(work() for _ in range(TABS)))
        await browser.close()


def urls_in(records: str) -> list[str]:
    return [json.loads(line)["url"] for line in records.splitlines()]


def speed(binary: str, folder: str, mode: str) -> None:
    """Playwright is given the pages that the crawler has found."""
    url = serve(folder)
    ratios = []
    for _ in range(ROUNDS):
        ours, records = cpu_seconds_of([*crawl_command(binary, mode), url])
        urls = urls_in(records)
        theirs, _ = cpu_seconds_of([sys.executable, os.path.abspath(__file__), "playwright", *urls])
        print(f"{len(urls)} pages: {len(urls) / ours:.1f} a second against {len(urls) / theirs:.1f}")
        ratios.append(theirs / ours)
    print(f"ratio {statistics.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}")


def mebibytes_below(pid: int) -> float:
    """Of the process and its descendants. Memory that they share counts once."""
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return 0
    own = sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024
    return own + sum(mebibytes_below(int(child)) for child in " ".join(lists).split())


def memory(binary: str, folder: str) -> None:
    url = serve(folder)
    pages = urls_in(cpu_seconds_of([*crawl_command(binary, "always"), url])[1])
    with tempfile.TemporaryDirectory() as scratch:
        seeds = Path(scratch, "seeds.txt")
        seeds.write_text("".join(f"{pages[copy % len(pages)]}?copy={copy}\n" for copy in range(MEMORY_PAGES)))
        command = [*crawl_command(binary, "always"), "--seeds", str(seeds), "--max-depth", "0", "--quiet"]
        started = time.monotonic()
        process = subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL)
        samples = []
        while process.poll() is None:
            samples.append(mebibytes_below(process.pid))
            time.sleep(0.5)
        records = [json.loads(line) for line in Path(scratch, "crawl/pages.jsonl").read_text().splitlines()]
    whole = sum(record["rendered"] and not record["truncated"] for record in records)
    print(f"{whole} pages were rendered whole in {time.monotonic() - started:.0f} s")
    fifth = len(samples) // 5
    print("peak MiB in each fifth:", *(f"{max(samples[part * fifth :][:fifth]):.0f}" for part in range(5)))


match sys.argv[1:]:
    case [binary, "speed", folder, "auto" | "always" as mode]:
        speed(os.path.abspath(binary), os.path.abspath(folder), mode)
    case [binary, "memory", folder]:
        memory(os.path.abspath(binary), os.path.abspath(folder))
    case ["playwright", *urls]:
        asyncio.run(playwright_visit(urls))
    case _:
        sys.exit(__doc__)
