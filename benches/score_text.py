#!/usr/bin/env python3
"""Scores the `text` of crawl records with the metric of scrapinghub/article-extraction-benchmark."""

import argparse
import json
import sys
from pathlib import Path


def read_texts(pages, item_ids):
    """Maps item ids to texts. Records of other URLs, such as an index page, are left out."""
    texts = {}
    with pages.open(encoding="utf-8") as lines:
        for line in lines:
            record = json.loads(line)
            item_id = record["url"].rsplit("/", 1)[-1].removesuffix(".html")
            if item_id in item_ids and record.get("text"):
                texts[item_id] = record["text"]
    return texts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", type=Path, help="a checkout of the benchmark")
    parser.add_argument("pages", type=Path, help="JSON Lines with `url`, which ends in /ID.html, and `text`")
    args = parser.parse_args()

    sys.dont_write_bytecode = True
    sys.path.insert(0, str(args.benchmark))
    import evaluate

    truth = evaluate.load_json(args.benchmark / "ground-truth.json")
    texts = read_texts(args.pages, truth.keys())
    if not texts:
        sys.exit(f"{args.pages} has no text for any page of the benchmark")
    # A page without a record or without text counts as empty, which lowers recall.
    prediction = {item_id: {"articleBody": texts.get(item_id, "")} for item_id in truth}
    metrics = evaluate.evaluate(truth, prediction, n_bootstrap=0)
    scores = "precision {precision:.3f}  recall {recall:.3f}  F1 {f1:.3f}".format(**metrics)
    print(f"{scores}  ({len(texts)} of {len(truth)} pages have text)")


if __name__ == "__main__":
    main()
