#!/usr/bin/env python3
"""Scores `--text` on the pages of Murrough-Foley/web-content-extraction-benchmark, and times it."""

import argparse
import gzip
import json
import os
import re
import statistics
import subprocess
import tempfile
import threading
from collections import Counter, defaultdict
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# Images, the targets of links, the languages of code, and our own tags.
MARKUP = re.compile(r"!\[(?:\\.|[^\]])*\]\(\S*\)|(?<=\])\(\S*\)|```\S+|</?(?:strong|em|del|sup|sub|br)>")


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def words_of(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text.lower()))


def crawl(binary: Path, split: Path, names: list[str]) -> tuple[dict[str, str], float]:
    """Each page's text by its name, and the seconds of CPU time that the crawl took."""
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            Path(folder, f"{name}.html").write_bytes(gzip.decompress((split / f"html/{name}.html.gz").read_bytes()))
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=folder)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            seeds = [f"http://127.0.0.1:{server.server_port}/{name}.html" for name in names]
            flags = ["--text", "--max-depth=0", "--delay=0", "--patience=1s", "--quiet", "--output=-"]
            ran = subprocess.run([binary, "run", *flags, *seeds], cwd=folder, stdout=subprocess.PIPE, check=True)
            server.shutdown()
    records = [json.loads(line) for line in ran.stdout.splitlines()]
    times = os.times()
    texts = {Path(record["url"]).stem: record.get("text") or "" for record in records}
    return texts, times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("split", type=Path, help="the folder `dev` or `test` of a checkout")
    args = parser.parse_args()

    answers = {path.stem: json.loads(path.read_bytes()) for path in (args.split / "ground-truth").glob("*.json")}
    texts, seconds = crawl(args.binary.resolve(), args.split, sorted(answers))
    scores: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for name, answer in answers.items():
        expected = words_of(answer["ground_truth"].get("main_content") or "")
        found = words_of(MARKUP.sub(" ", texts.get(name, "")))
        shared = (expected & found).total()
        recall = shared / expected.total() if expected else 1
        f1 = 2 * shared / (expected + found).total() if expected or found else 1
        kind = answer["_internal"]["page_type"]
        scores["all"].append((f1, recall))
        scores[kind if isinstance(kind, str) else kind["primary"]].append((f1, recall))
    for kind, pages in sorted(scores.items()):
        f1, recall = (statistics.mean(column) for column in zip(*pages))
        print(f"{kind}: {len(pages)} pages, F1 {f1:.3f}, recall {recall:.3f}")
    print(f"{len(answers) / seconds:.0f} pages for each second of CPU time")


if __name__ == "__main__":
    main()
