"""All that the scheduler needs of Scrapy's engine beyond its documented interface.

Scrapy has no signal for the end of a request, none that tells which request has led to another, and no call that wakes
the engine.
"""

import math
import operator
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import PurePath
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import scrapy
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro
from twisted.python.failure import Failure

NEEDED_PARTS = [
    "_slot.inprogress",
    "_slot.nextcall.schedule",
    "downloader.active",
    "downloader.fetch",
    "downloader.get_slot_key",
    "downloader.slots",
    "scraper.handle_spider_output_async",
]
# A slot with a delay is given the requests that it starts within this time. The engine asks for more at least as often.
LOOKAHEAD_SECONDS = 0.2
ONE_OFF_COMMANDS = {"check", "fetch", "parse", "shell", "view"}


def is_one_off_command() -> bool:
    """Whether this is `scrapy shell` or the like. Scrapy takes the command's name out of `sys.argv`."""
    words = [word for word in sys.orig_argv if not word.startswith("-")]
    pairs = zip(words, words[1:], strict=False)
    return any(PurePath(program).stem == "scrapy" and command in ONE_OFF_COMMANDS for program, command in pairs)


class UnfitEngineError(Exception):
    """Without some part of the engine, requests would be completed too early, or never."""


class Origin(NamedTuple):
    parent: Request
    # Otherwise it is the parent's redirect or retry.
    is_from_callback: bool


class Engine:
    def __init__(self, crawler: Crawler, keeps_items: Callable[[Request], bool]) -> None:
        """The items of a request's callback are dropped unless `keeps_items` says yes."""
        self._engine: Any = crawler.engine
        self._keeps_items = keeps_items
        self._origins = WeakKeyDictionary[Request, Origin]()
        # The requests that got an error, and were not tried again.
        self.failed = WeakSet[Request]()
        self._concurrency_per_slot = crawler.settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN")
        for part in NEEDED_PARTS:
            try:
                operator.attrgetter(part)(self._engine)
            except AttributeError:
                raise UnfitEngineError(
                    f"the engine of this Scrapy {scrapy.__version__} has no `{part}`, without which "
                    "crawler_scrapy would lose requests; use Scrapy 2.14 to 2.19 with its own DOWNLOADER"
                ) from None
        self._watch_downloader(self._engine.downloader)
        self._watch_scraper(self._engine.scraper)

    def _watch_downloader(self, downloader: Any) -> None:
        fetch = downloader.fetch

        def note_origin(result: object, request: Request) -> object:
            if isinstance(result, Request):
                self._origins[result] = Origin(request, is_from_callback=False)
            elif isinstance(result, Failure) or (isinstance(result, Response) and result.status >= 400):
                self.failed.add(request)
            return result

        downloader.fetch = lambda request, *rest: fetch(request, *rest).addBoth(note_origin, request)

    def _watch_scraper(self, scraper: Any) -> None:
        handle_outputs = scraper.handle_spider_output_async

        async def watch_and_handle(
            outputs: Iterable[object] | AsyncIterator[object], request: Request, *rest: Any
        ) -> None:
            origin = Origin(request, is_from_callback=True)
            keeps_items = self._keeps_items(request)

            def passes(output: object) -> bool:
                if isinstance(output, Request):
                    self._origins[output] = origin
                    return True
                return keeps_items

            if isinstance(outputs, AsyncIterator):
                await handle_outputs((output async for output in outputs if passes(output)), request, *rest)
            else:
                await handle_outputs(filter(passes, outputs), request, *rest)

        scraper.handle_spider_output_async = watch_and_handle

    def take_origin(self, request: Request) -> Origin | None:
        return self._origins.pop(request, None)

    @property
    def in_progress(self) -> set[Request]:
        """A request stays here until its callback's requests are scheduled, and its items have passed the pipelines."""
        requests: set[Request] = self._engine._slot.inprogress
        return requests

    @property
    def pipelines(self) -> Iterable[object]:
        return getattr(self._engine.scraper.itemproc, "middlewares", ())

    def slot_of(self, request: Request) -> str:
        """What Scrapy keeps its pace for, which usually is a host."""
        slot: str = self._engine.downloader.get_slot_key(request)
        return slot

    def downloads_by_slot(self) -> Counter[str]:
        downloader = self._engine.downloader
        return Counter(map(downloader.get_slot_key, downloader.active))

    def most_downloads_of(self, slot: str) -> int:
        """More would only wait in the downloader, and take the places of other slots' requests."""
        known = self._engine.downloader.slots.get(slot)
        if not known:
            return max(self._concurrency_per_slot, 1)
        starting_soon = math.ceil(LOOKAHEAD_SECONDS / known.delay) if known.delay else known.concurrency
        return int(min(known.concurrency, len(known.transferring) + starting_soon))

    def close_spider(self, reason: str) -> None:
        deferred_from_coro(self._engine.close_spider_async(reason=reason))

    def wake(self) -> None:
        self._engine._slot.nextcall.schedule()
