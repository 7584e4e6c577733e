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
from urllib.parse import urldefrag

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


async def playwright_crawl(start: str) -> None:
    """Prints a line for each page. It uses its tabs again, and loads no images."""
    from playwright.async_api import async_playwright

    seen, waiting = {start}, asyncio.Queue[str]()
    waiting.put_nowait(start)
    async with async_playwright() as playwright:
        flags = ["--blink-settings=imagesEnabled=false"]
        context = await (await playwright.chromium.launch(executable_path=BROWSER, args=flags)).new_context()

        async def work() -> None:
            tab = await context.new_page()
            while url := await waiting.get():
                await tab.goto(url, wait_until="networkidle")
                print(json.dumps({"url": url, "bytes": len(await tab.content())}))
                for href in await tab.locator("a[href]").evaluate_all("links => links.map(link => link.href)"):
                    link = urldefrag(href).url
                    if link.startswith(start) and link not in seen:
                        seen.add(link)
                        waiting.put_nowait(link)
                waiting.task_done()

        workers = [asyncio.create_task(work()) for _ in range(TABS)]
        await asyncio.wait([asyncio.create_task(waiting.join()), *workers], return_when=asyncio.FIRST_COMPLETED)
        for worker in workers:
            worker.cancel()
        await context.close()


def speed(binary: str, folder: str, mode: str) -> None:
    url = serve(folder)
    ratios = []
    for _ in range(ROUNDS):
        rates = []
        for name, command in [
            ("crawler", [*crawl_command(binary, mode), url]),
            ("Playwright", [sys.executable, os.path.abspath(__file__), "playwright", url]),
        ]:
            seconds, output = cpu_seconds_of(command)
            pages = len(output.splitlines())
            rates.append(pages / seconds)
            print(f"{name}: {pages} pages in {seconds:.2f} s of CPU time, {rates[-1]:.1f} a second")
        ratios.append(rates[0] / rates[1])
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
    _, output = cpu_seconds_of([*crawl_command(binary, "always"), url])
    pages = [json.loads(line)["url"] for line in output.splitlines()]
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
    case ["playwright", url]:
        asyncio.run(playwright_crawl(url))
    case _:
        sys.exit(__doc__)
