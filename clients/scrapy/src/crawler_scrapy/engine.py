"""What the scheduler needs of Scrapy's engine, and Scrapy has no public way to get."""

import sys
from pathlib import PurePath
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler

ONE_OFF_COMMANDS = {"check", "fetch", "parse", "shell", "view"}


def is_one_off_command() -> bool:
    """Whether this is `scrapy shell` or the like. Scrapy takes the command's name out of `sys.argv`."""
    words = [word for word in sys.orig_argv if not word.startswith("-")]
    pairs = zip(words, words[1:], strict=False)
    return any(PurePath(program).stem == "scrapy" and command in ONE_OFF_COMMANDS for program, command in pairs)


class Engine:
    def __init__(self, crawler: Crawler) -> None:
        engine: Any = crawler.engine
        self._engine = engine
        # While a callback's output is being scheduled, the request whose callback it is.
        self.parent: Request | None = None

        process_output = engine.scraper._process_spidermw_output_async

        async def process_with_parent(output: Any, response: Any) -> None:
            # A request is scheduled without a pause, so no other output comes between.
            self.parent = getattr(response, "request", None) if isinstance(output, Request) else None
            try:
                await process_output(output, response)
            finally:
                self.parent = None

        engine.scraper._process_spidermw_output_async = process_with_parent

    @property
    def in_progress(self) -> set[Request]:
        """A request stays here until all that its callback has yielded has been dealt with."""
        requests: set[Request] = self._engine._slot.inprogress
        return requests

    @property
    def is_closing(self) -> bool:
        return self._engine._slot.closing is not None

    def wake(self) -> None:
        self._engine._slot.nextcall.schedule()
