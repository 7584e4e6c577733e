#!/usr/bin/env python3
"""Refreshes Debian's cgit and MediaWiki: first unedited, and then after some edits.

Usage: unshare -rn sh -c 'ip link set lo up && benches/refresh_applications.py target/release/crawler'
It needs the packages cgit, git, mediawiki, php-cli and php-sqlite3.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PAGES = 1500
# Long enough for the clocks and the ages on the pages to move.
PAUSE_SECONDS = 130
MEDIAWIKI = "/usr/share/mediawiki"
MARK = "zyzzyva"


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


class Cgit:
    url = "http://127.0.0.1:8101/"

    def __init__(self, folder):
        self.repository = folder / "demo"
        run("git", "init", "-q", "-b", "main", self.repository)
        for number in range(12):
            self.commit(f"file{number % 6}.txt", f"Revision {number}")
        config = folder / "cgitrc"
        config.write_text(f"virtual-root=/\nrepo.url=demo\nrepo.path={self.repository}/.git\n")

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                path, _, query = self.path.partition("?")
                request = {"CGIT_CONFIG": str(config), "PATH_INFO": path, "QUERY_STRING": query}
                answer = subprocess.run("/usr/lib/cgit/cgit.cgi", env=request, capture_output=True).stdout
                head, _, body = answer.partition(b"\n\n")
                headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
                self.send_response(int(headers.pop("Status", "200")[:3]))
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 8101), Handler)
        threading.Thread(target=self.server.serve_forever).start()

    def commit(self, name, text):
        (self.repository / name).write_text(text + "\n")
        run("git", "add", ".", cwd=self.repository)
        run("git", "-c", "user.name=Bench", "-c", "user.email=bench@localhost", "commit", "-qm", text, cwd=self.repository)

    def edit(self):
        """Returns the URLs that must be found to have changed."""
        for number in range(3):
            self.commit(f"file{number}.txt", MARK)
        return [f"{self.url}demo/{view}/file{number}.txt" for view in ("tree", "plain") for number in range(3)]

    def stop(self):
        self.server.shutdown()


class MediaWiki:
    url = "http://127.0.0.1:8102/index.php/Main_Page"

    def __init__(self, folder):
        self.environment = {**os.environ, "MW_CONFIG_FILE": str(folder / "LocalSettings.php")}
        self.maintain(
            "install.php", "--dbtype=sqlite", f"--dbpath={folder}", f"--confpath={folder}", "--scriptpath=",
            "--server=http://127.0.0.1:8102", "--pass=only-for-a-benchmark", "Bench", "Admin",
        )
        for number in range(20):
            self.write(f"Topic_{number}", f"About topic {number}. See [[Topic {(number + 1) % 20}]].")
        self.write("Main_Page", " ".join(f"[[Topic {number}]]" for number in range(20)))
        self.server = subprocess.Popen(
            ["php", "-d", "opcache.enable_cli=1", "-S", "127.0.0.1:8102", "-t", MEDIAWIKI],
            env=self.environment, stderr=subprocess.DEVNULL,
        )
        time.sleep(1)

    def maintain(self, script, *arguments, **options):
        run("php", f"{MEDIAWIKI}/maintenance/{script}", *arguments, env=self.environment, **options)

    def write(self, title, text):
        self.maintain("edit.php", title, input=text)
        self.maintain("runJobs.php")

    def edit(self):
        for number in range(6):
            self.write(f"Topic_{number}", MARK)
        return [self.url.replace("Main_Page", f"Topic_{number}") for number in range(6)]

    def stop(self):
        self.server.terminate()


def measure(binary, application, folder):
    def crawl(*flags):
        run(binary, "run", application.url, "--delay", "0s", "--ignore-robots", "--learn", "off",
            "--max-pages-per-host", str(PAGES), *flags, cwd=folder)
        rows = run(binary, "export", "changes", "--format", "jsonl", cwd=folder).splitlines()
        return {row["url"] for row in map(json.loads, rows) if row["change"] != "new" or not flags}

    pages = len(crawl())
    time.sleep(PAUSE_SECONDS)
    changed = crawl("--refresh", "0s")
    print(f"{type(application).__name__}: unedited, {len(changed)} of {pages} pages ({len(changed) / pages:.1%}) are called changed")
    for url in sorted(changed)[:10]:
        print(f"    {url}")
    edited = set(application.edit())
    print(f"  of {len(edited)} edited pages, {len(edited & crawl('--refresh', '0s'))} are found", flush=True)


def main(binary):
    for kind in (Cgit, MediaWiki):
        with tempfile.TemporaryDirectory() as folder:
            application = kind(Path(folder))
            try:
                measure(os.path.abspath(binary), application, folder)
            finally:
                application.stop()


if len(sys.argv) != 2:
    sys.exit(__doc__)
main(sys.argv[1])
