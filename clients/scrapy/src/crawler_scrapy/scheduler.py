"""The scheduler.

It gathers what the spider yields, and now and then makes an *exchange* with the frontier: it sends the new requests,
then completes the requests that the engine is done with, and then leases more. The engine is done with a request only
when all that its callback yielded has come here. So at any moment a request is still pending in the frontier, or all
that it led to is.
"""

import heapq
import itertools
import logging
import time
from collections import Counter
from dataclasses import dataclass, field, replace

import grpc
from scrapy import Request, Spider
from scrapy.core import scheduler
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import create_looping_call

from . import payload
from .engine import Engine, is_one_off_command
from .frontier import Entry, Frontier, Name
from .leases import Leases
from .names import Names, date_of, queue_of, tagged

logger = logging.getLogger(__name__)

DEFAULT_ADDRESS = "127.0.0.1:7071"
DEFAULT_LEASE_SECONDS = 15
MAX_CRAWL_ID_BYTES = 255
# How often the frontier is asked while it has nothing to give, or is away.
POLL_SECONDS = 0.1
# The longest time between two exchanges, which bounds what a kill repeats.
EXCHANGE_SECONDS = 0.5
REMINDER_SECONDS = 60
MAX_UNSENT = 1000
MAX_WARNINGS = 5
# Most links are a site's navigation. So many URLs are remembered, and those are not sent again.
REMEMBERED_URLS = 50_000


@dataclass(order=True)
class Task:
    """A request that waits for the engine, or is with it."""

    negated_priority: int
    number: int
    request: Request = field(compare=False)
    # `None` if the frontier could not store it.
    entry: Entry | None = field(compare=False)
    # The leases that cannot be completed before it is done.
    holds: frozenset[Name] = field(compare=False)
    children: Counter[str] = field(compare=False, default_factory=Counter)


class Scheduler(scheduler.BaseScheduler):
    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        assert crawler.stats and crawler.spider
        self._stats = crawler.stats
        self._spider = crawler.spider
        self._address: str = settings.get("CRAWLER_FRONTIER") or DEFAULT_ADDRESS
        self._crawl_id: str = settings.get("CRAWLER_CRAWL_ID") or crawler.spider.name
        if len(self._crawl_id.encode()) > MAX_CRAWL_ID_BYTES:
            raise ValueError(f"set CRAWLER_CRAWL_ID to a name of at most {MAX_CRAWL_ID_BYTES} bytes")
        if settings.getpriority("DUPEFILTER_CLASS"):
            logger.warning("DUPEFILTER_CLASS has no effect, since the frontier finds the duplicates")
        self._lease_seconds = max(settings.getint("CRAWLER_LEASE", DEFAULT_LEASE_SECONDS), 3)
        self._batch = 2 * max(settings.getint("CONCURRENT_REQUESTS"), 1)

        self._engine = Engine(crawler)
        self._frontier = Frontier(self._address, self._crawl_id)
        self._leases = Leases(self._frontier, self._lease_seconds)
        self._names = Names(crawler)
        self._timer = create_looping_call(self._tick)

        # On the way to the frontier. `_urgent` counts those that go before the ready ones.
        self._remembered: set[str] = set()
        self._unsent: list[tuple[Request, Entry]] = []
        self._urgent = 0
        self._unstorable_urls: set[str] = set()

        # On the way from it.
        self._ready: list[Task] = []
        self._started: dict[Request, Task] = {}
        self._numbers = itertools.count()
        self._unreadable: set[Name] = set()

        self._has_lifted_delay = False
        self._is_away = False
        self._keeps_engine_waiting = False
        self._next_exchange = 0.0
        self._next_poll = 0.0
        self._next_reminder = 0.0

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> scheduler.BaseScheduler:  # type: ignore[override]
        # A look at one page must not use up the requests of the spider's crawl.
        return scheduler.Scheduler.from_crawler(crawler) if is_one_off_command() else cls(crawler)

    # What the engine calls.

    def open(self, spider: Spider) -> None:
        logger.info("Requests are kept in the crawl %r of the frontier at %s", self._crawl_id, self._address)
        self._timer.start(POLL_SECONDS, now=False)

    def close(self, reason: str) -> None:
        if self._timer.running:
            self._timer.stop()
        try:
            self._send()
            self._leases.give_back_all()
        except grpc.RpcError:
            logger.warning("The frontier is away, so the next run repeats this one's last requests")
        self._frontier.close()
        if reason == "finished" and not self._stats.get_value("scheduler/dequeued"):
            logger.info("The crawl %r was complete already. To crawl afresh, set CRAWLER_CRAWL_ID", self._crawl_id)

    def enqueue_request(self, request: Request) -> bool:
        parent = self._started.get(self._engine.parent) if self._engine.parent else None
        url = self._names.url_of(request, parent.entry if parent else None, parent.children if parent else Counter())
        # A redirect's target may have been taken for its source, so only the frontier can tell.
        if (url in self._remembered and "redirect_urls" not in request.meta) or url in self._unstorable_urls:
            self._stats.inc_value("dupefilter/filtered")
            return False
        if len(self._remembered) >= REMEMBERED_URLS:
            self._remembered.clear()
        self._remembered.add(url)
        try:
            entry = Entry(url, queue_of(request), payload.encode(request, self._spider), date_of(request))
        except payload.PayloadError as problem:
            self._unstorable_urls.add(url)
            self._keep_in_memory(request, parent, problem)
            return True
        self._unsent.append((request, entry))
        if self._ready and request.priority > -self._ready[0].negated_priority:
            self._urgent += 1
        if len(self._unsent) >= MAX_UNSENT:
            self._exchange(wants_leases=False)
        return True

    def next_request(self) -> Request | None:
        if self._is_worth_asking():
            self._exchange(wants_leases=True)
        if not self._ready:
            return None
        task = heapq.heappop(self._ready)
        self._started[task.request] = task
        self._keeps_engine_waiting = False
        self._stats.inc_value("scheduler/dequeued")
        return task.request

    def has_pending_requests(self) -> bool:
        self._keeps_engine_waiting = bool(self._ready or self._unsent) or self._is_away or self._frontier_has_more()
        return self._keeps_engine_waiting

    # Exchanges.

    def _tick(self) -> None:
        if not self._ready and not self._engine.is_closing and self._is_worth_asking():
            self._exchange(wants_leases=True)
        elif time.monotonic() >= self._next_exchange:
            self._exchange(wants_leases=False)
        if (self._ready or self._keeps_engine_waiting) and not self._engine.is_closing:
            self._engine.wake()

    def _is_worth_asking(self) -> bool:
        if self._ready:
            return self._urgent > 0
        is_running_dry = len(self._engine.in_progress) <= self._batch // 4
        return time.monotonic() >= self._next_poll or (bool(self._unsent) and is_running_dry)

    def _frontier_has_more(self) -> bool:
        """What other processes have leased counts too, since it may lead to more."""
        started = time.monotonic()
        try:
            self._send()
            pending = self._frontier.pending() - len(self._unreadable)
        except grpc.RpcError as error:
            self._note_outage(error, started)
            return True
        if pending > 0 and self._keeps_engine_waiting and started >= self._next_reminder:
            logger.info("Waiting for %d requests that are leased, or whose queues are held back", pending)
            self._next_reminder = started + REMINDER_SECONDS
        return pending > 0

    def _exchange(self, wants_leases: bool) -> None:
        started = time.monotonic()
        if self._is_away and started < self._next_poll:
            return
        self._next_exchange = started + EXCHANGE_SECONDS
        try:
            if self._is_away:
                self._frontier.probe()
            self._send()
            if wants_leases:
                self._lease(max(self._batch - len(self._ready), min(self._urgent, self._batch), 1))
        except grpc.RpcError as error:
            self._note_outage(error, started)
            return
        if self._is_away:
            logger.info("The frontier at %s is back", self._address)
            self._is_away = False

    def _note_outage(self, error: grpc.RpcError, started: float) -> None:
        if not self._is_away:
            logger.warning("Waiting for `crawler serve` at %s (CRAWLER_FRONTIER): %s", self._address, error.details())
        self._is_away = True
        # The downloads that are under way get at least half of the time.
        now = time.monotonic()
        self._next_poll = now + max(POLL_SECONDS, now - started)

    def _send(self) -> None:
        if not self._has_lifted_delay:
            # Scrapy keeps its own pace.
            self._frontier.lift_delay()
            self._has_lifted_delay = True
        if self._unsent:
            self._send_new_requests()
        for request in self._started.keys() - self._engine.in_progress:
            self._leases.let_go(self._started.pop(request).holds)
        self._leases.complete_and_renew()

    def _send_new_requests(self) -> None:
        answers = self._frontier.discover([entry for _, entry in self._unsent])
        hidden_targets = []
        for (request, entry), is_new in zip(self._unsent, answers, strict=True):
            if not is_new and self._is_taken_for_its_source(request, entry):
                hidden_targets.append(replace(entry, url=tagged(request, "redirect")))
        new = sum(answers) + (sum(self._frontier.discover(hidden_targets)) if hidden_targets else 0)
        self._stats.inc_value("scheduler/enqueued", new)
        self._stats.inc_value("dupefilter/filtered", len(answers) - new)
        self._unsent = []

    def _is_taken_for_its_source(self, request: Request, entry: Entry) -> bool:
        """A site may redirect from one spelling of a URL to another, as from `/a?utm_source=x` to `/a`."""
        sources = request.meta.get("redirect_urls", [])
        return bool(sources) and request.url not in sources and self._frontier.first_spelling(entry) in sources

    def _lease(self, most: int) -> None:
        entries = self._frontier.lease(most, self._lease_seconds)
        self._urgent = 0
        self._next_poll = time.monotonic() + (0 if len(entries) == most else POLL_SECONDS)
        for entry in entries:
            # A server that was started again has forgotten its leases.
            if entry.name not in self._leases and entry.name not in self._unreadable:
                self._take(entry)
        if len(self._ready) > 2 * self._batch:
            self._give_back_overtaken()

    # Tasks.

    def _add_task(self, request: Request, entry: Entry | None, holds: frozenset[Name]) -> None:
        self._leases.hold(holds)
        heapq.heappush(self._ready, Task(-request.priority, next(self._numbers), request, entry, holds))

    def _take(self, entry: Entry) -> None:
        try:
            # Another program may have put a bare URL.
            request = payload.decode(entry.payload, self._spider) if entry.payload else Request(entry.url)
        except (payload.PayloadError, ValueError) as problem:
            logger.error("The request for %r cannot be read, and stays in the frontier: %s", entry.url, problem)
            self._unreadable.add(entry.name)
            return
        self._leases.add(replace(entry, date=date_of(request)))
        self._add_task(request, entry, frozenset([entry.name]))

    def _keep_in_memory(self, request: Request, parent: Task | None, problem: Exception) -> None:
        self._stats.inc_value("scheduler/unserializable")
        if self._stats.get_value("scheduler/unserializable") <= MAX_WARNINGS:
            logger.warning(
                "%s cannot be stored in the frontier: %s. It is kept in memory, and if this process ends first, the "
                "page that led to it is fetched again. The stat scheduler/unserializable counts such requests",
                request,
                problem,
            )
        # A redirect or a retry comes from one of the requests that are with the engine.
        sources = [parent] if parent else self._started.values()
        self._add_task(request, None, frozenset(name for task in sources for name in task.holds))

    def _give_back_overtaken(self) -> None:
        """Requests that higher priorities keep overtaking would otherwise pile up here."""
        self._ready.sort()
        rest = self._ready[self._batch :]
        self._ready[self._batch :] = [task for task in rest if not task.entry]
        self._leases.give_back([task.entry.name for task in rest if task.entry])
