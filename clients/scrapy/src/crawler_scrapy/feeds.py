"""Getting a spider's items into its files before their requests are completed."""

import contextlib
import csv
import functools
import io
import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, cast
from weakref import WeakSet

from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.exporters import CsvItemExporter, JsonLinesItemExporter
from scrapy.extensions.feedexport import FeedExporter, FileFeedStorage, StdoutFeedStorage
from scrapy.utils.url import strip_url

if sys.platform != "win32":
    import fcntl

logger = logging.getLogger(__name__)

READ_BYTES = 1 << 20


class AppendedFeed(io.RawIOBase):
    """A file of JSON lines or CSV rows that gets only whole ones, however many processes append to it.

    Even one write can be cut short by a kill or a full disk, so each flush first looks for a torn end.
    """

    def __init__(self, path: Path, is_csv: bool) -> None:
        self._path = path
        self.is_csv = is_csv
        self._file = io.FileIO(path, "a+")
        self._unwritten: list[bytes] = []
        self._may_have_header = is_csv

    def writable(self) -> bool:
        return True

    def write(self, record: Any) -> int:
        self._unwritten.append(bytes(record))
        if self._may_have_header:
            # Another process is to find these columns.
            self.flush()
        return len(record)

    def flush(self) -> None:
        if not self._unwritten:
            return
        with self._locked():
            self._mend_end()
            if self._may_have_header and self._read(0, len(self._unwritten[0])) == self._unwritten[0]:
                del self._unwritten[0]
            self._may_have_header = False
            rest = memoryview(b"".join(self._unwritten))
            while rest:
                rest = rest[self._file.write(rest) :]
        self._unwritten.clear()

    def close(self) -> None:
        super().close()
        self._file.close()

    def mend(self) -> None:
        with self._locked():
            self._mend_end()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        if sys.platform == "win32":
            yield
            return
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def _read(self, start: int, length: int) -> bytes:
        self._file.seek(start)
        return self._file.read(length)

    def _mend_end(self) -> None:
        size = self._file.seek(0, os.SEEK_END)
        if size == 0 or self._read(size - 1, 1) == b"\n":
            return
        start = self._start_of_last_record()
        last_record = self._read(start, size - start)
        if not self.is_csv and is_json(last_record):
            self._file.write(b"\n")
            return
        aside = self._path.with_name(f"{self._path.name}.torn")
        with aside.open("ab") as torn_records:
            torn_records.write(last_record + b"\n")
        self._file.truncate(start)
        logger.warning("The last line of %s had no end, and was moved to %s", self._path, aside)

    def _start_of_last_record(self) -> int:
        """In CSV, a line that ends within quotes does not end its row."""
        start = position = quotes = 0
        with self._path.open("rb", READ_BYTES) as lines:
            for line in lines:
                position += len(line)
                quotes += line.count(b'"') if self.is_csv else 0
                if line.endswith(b"\n") and quotes % 2 == 0:
                    start = position
        return start


def is_json(text: bytes) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


class AppendedFeedStorage(FileFeedStorage):
    def __init__(self, uri: str, *, feed_options: dict[str, Any], feeds: "Feeds") -> None:
        super().__init__(uri, feed_options=feed_options)
        self._options = feed_options
        self._feeds = feeds
        # A run that has no more items to give must not leave a torn line either.
        if self._can_append() and os.path.exists(self.path):
            with self._open_feed() as feed:
                feed.mend()

    def open(self, spider: Spider) -> IO[bytes]:
        if self._can_append():
            Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        file = cast(IO[bytes], self._open_feed()) if self._can_append() else super().open(spider)
        self._feeds.open_files.add(file)
        if isinstance(file, AppendedFeed) and file.is_csv and not self._options["fields"]:
            self._options["fields"] = self._columns_in_file()
        return file

    def _columns_in_file(self) -> list[str] | None:
        """Scrapy would take them from this run's first item, which may lack some."""
        arguments = self._options["item_export_kwargs"]
        if not arguments.get("include_headers_line", True):
            return None
        with open(self.path, encoding=self._options["encoding"] or "utf-8", errors="replace", newline="") as lines:
            return next(csv.reader(lines, delimiter=arguments.get("delimiter", ",")), None)

    def _can_append(self) -> bool:
        is_pipe_or_device = os.path.exists(self.path) and not os.path.isfile(self.path)
        return self._feeds.weakness_of(self._options) is None and not is_pipe_or_device

    def _open_feed(self) -> AppendedFeed:
        return AppendedFeed(Path(self.path), is_csv=self._feeds.has_exporter(self._options, CsvItemExporter))


def files_of(owner: object) -> Iterator[IO[Any]]:
    """The files that are its attributes, or are in a dict that is one."""
    for value in list(getattr(owner, "__dict__", {}).values()):
        is_dict_of_files = type(value) is dict and isinstance(next(iter(value.values()), None), io.IOBase)
        for it in list(value.values()) if is_dict_of_files else [value]:
            if isinstance(it, io.IOBase):
                yield cast(IO[Any], it)


class Feeds:
    def __init__(self, crawler: Crawler, writers: Iterable[object]) -> None:
        """`writers` may keep files open to which they write items, as pipelines often do."""
        self._writers = list(writers)
        crawler.signals.connect(self._warn_of_emptied_files, signals.engine_started)
        self.open_files = WeakSet[IO[bytes]]()
        exporter = crawler.get_extension(FeedExporter)
        if not exporter:
            return
        self._exporters = exporter.exporters
        for uri, options in exporter.feeds.items():
            scheme = uri.partition(":")[0] if ":" in uri else "file"
            storage = exporter.storages.get(scheme, exporter.storages["file"])
            if storage is StdoutFeedStorage:
                self.open_files.add(sys.stdout.buffer)
            is_local = storage in (FileFeedStorage, StdoutFeedStorage)
            weakness = self.weakness_of(options) if is_local else "is stored only when the spider closes"
            if weakness:
                logger.warning(
                    "The feed %s cannot survive a kill, since it %s. Use a local file of JSON lines or CSV that is "
                    "appended to, such as `-o items.jsonl`",
                    strip_url(uri) if "@" in uri else uri,
                    weakness,
                )
        for scheme, storage in exporter.storages.items():
            if storage is FileFeedStorage:
                exporter.storages[scheme] = cast(Any, functools.partial(AppendedFeedStorage, feeds=self))

    def _warn_of_emptied_files(self) -> None:
        for writer in self._writers:
            for file in files_of(writer):
                name = getattr(file, "name", None)
                if "w" in str(getattr(file, "mode", "")) and isinstance(name, str) and os.path.isfile(name):
                    message = "%s opens %s with the mode 'w', so the next run empties it. Use the mode 'a'"
                    logger.warning(message, type(writer).__name__, name)

    def has_exporter(self, options: dict[str, Any], kind: type) -> bool:
        return issubclass(self._exporters[options["format"]], kind)

    def weakness_of(self, options: dict[str, Any]) -> str | None:
        if not any(self.has_exporter(options, kind) for kind in (JsonLinesItemExporter, CsvItemExporter)):
            return f"has the format {options['format']}, which is whole only when the spider closes"
        if options.get("overwrite"):
            return "is overwritten by the next run"
        if options.get("postprocessing"):
            return "is post-processed"
        if not "a\n".encode(options["encoding"] or "utf-8").endswith(b"a\n"):
            return f"has the encoding {options['encoding']}"
        return None

    def flush(self) -> None:
        """Afterwards a kill loses none of the items that have passed the pipelines. It may raise `OSError`."""
        for file in [*self.open_files, *(file for writer in self._writers for file in files_of(writer))]:
            # One that is closed, or only for reading, has nothing to flush.
            with contextlib.suppress(ValueError):
                file.flush()
