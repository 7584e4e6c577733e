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
from dataclasses import dataclass, field, replace
from typing import Any

import grpc
from scrapy import Request, Spider
from scrapy.core.scheduler import BaseScheduler
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import create_looping_call

from . import payload
from .frontier import Entry, Frontier
from .names import Names, date_of, queue_of, tagged

logger = logging.getLogger(__name__)

DEFAULT_ADDRESS = "127.0.0.1:7071"
DEFAULT_LEASE_SECONDS = 15
# How often the frontier is asked while it has nothing to give, or is away.
POLL_SECONDS = 0.1
# The longest time between two exchanges, which bounds what a kill repeats.
EXCHANGE_SECONDS = 0.5
MAX_UNSENT = 1000
MAX_WARNINGS = 5
# Most links are a site's navigation. So many URLs are remembered, and those are never sent again.
REMEMBERED_URLS = 50_000


@dataclass(order=True)
class Ready:
    """A request that waits for the engine. `entry` is `None` if the frontier could not store it."""

    negated_priority: int
    number: int
    request: Request = field(compare=False)
    entry: Entry | None = field(compare=False)


@dataclass
class Lease:
    entry: Entry
    renew_at: float


class Scheduler(BaseScheduler):
    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        assert crawler.stats and crawler.spider
        self._crawler = crawler
        self._stats = crawler.stats
        self._spider = crawler.spider
        self._address: str = settings.get("CRAWLER_FRONTIER", DEFAULT_ADDRESS)
        self._crawl_id: str = settings.get("CRAWLER_CRAWL_ID", crawler.spider.name)
        self._lease_seconds = max(settings.getint("CRAWLER_LEASE", DEFAULT_LEASE_SECONDS), 3)
        self._concurrency = max(settings.getint("CONCURRENT_REQUESTS"), 1)
        self._frontier = Frontier(self._address, self._crawl_id)
        self._names = Names(crawler)
        self._timer = create_looping_call(self._tick)

        self._remembered: set[str] = set()
        self._unsent: list[tuple[Request, Entry]] = []
        # How many of the new requests go before those that are ready.
        self._urgent = 0
        # Every lease that this process holds, by queue and URL.
        self._leases: dict[tuple[str, str], Lease] = {}
        self._ready: list[Ready] = []
        self._numbers = itertools.count()
        self._started: list[tuple[Request, Entry]] = []
        self._unreadable = 0
        self._unstorable_urls: set[str] = set()

        self._has_lifted_delay = False
        self._is_away = False
        self._exchanged_at = 0.0
        self._next_poll = 0.0

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "Scheduler":
        return cls(crawler)

    # What the engine calls.

    def open(self, spider: Spider) -> None:
        logger.info("Requests are kept in the crawl %r of the frontier at %s", self._crawl_id, self._address)
        if self._crawler.settings.getpriority("DUPEFILTER_CLASS"):
            logger.warning("DUPEFILTER_CLASS has no effect, since the frontier finds the duplicates")
        self._timer.start(POLL_SECONDS, now=False)

    def close(self, reason: str) -> None:
        if self._timer.running:
            self._timer.stop()
        try:
            self._send()
            if self._leases:
                self._frontier.update([lease.entry for lease in self._leases.values()])
        except grpc.RpcError:
            logger.warning("The frontier is away, so the next run repeats the last %d requests", len(self._leases))
        self._frontier.close()

    def enqueue_request(self, request: Request) -> bool:
        url = self._names.url_of(request)
        # A redirect's target may have been taken for its source, so only the frontier can tell.
        if (url in self._remembered and "redirect_urls" not in request.meta) or url in self._unstorable_urls:
            self._stats.inc_value("dupefilter/filtered")
            return False
        self._remember(url)
        try:
            entry = Entry(url, queue_of(request), payload.encode(request, self._spider), date_of(request))
        except payload.PayloadError as problem:
            self._keep_in_memory(request, url, problem)
            return True
        self._unsent.append((request, entry))
        if self._ready and request.priority > -self._ready[0].negated_priority:
            self._urgent += 1
        if len(self._unsent) >= MAX_UNSENT and not self._is_away:
            self._exchange(leases=0)
        return True

    def next_request(self) -> Request | None:
        if self._is_worth_asking():
            self._exchange(
                leases=max(2 * self._concurrency - len(self._ready), min(self._urgent, 2 * self._concurrency), 1)
            )
        if not self._ready:
            return None
        ready = heapq.heappop(self._ready)
        if ready.entry:
            self._started.append((ready.request, ready.entry))
        self._stats.inc_value("scheduler/dequeued")
        return ready.request

    def has_pending_requests(self) -> bool:
        if self._ready or self._unsent or self._is_away:
            return True
        try:
            self._send()
            # Those that other processes have leased are pending too, and may lead to more.
            return self._frontier.pending() > self._unreadable
        except grpc.RpcError as error:
            self._note_outage(error)
            return True

    # Exchanges.

    @property
    def _engine_slot(self) -> Any:
        """Scrapy has no public way to tell when a request's output has been dealt with, or to wake the engine."""
        assert self._crawler.engine
        return self._crawler.engine._slot

    def _tick(self) -> None:
        if time.monotonic() >= self._exchanged_at + EXCHANGE_SECONDS:
            self._exchange(leases=0)
        if not self._ready and not self._engine_slot.closing:
            self._engine_slot.nextcall.schedule()

    def _is_worth_asking(self) -> bool:
        if self._ready:
            return self._urgent > 0 and not self._is_away
        is_running_dry = len(self._engine_slot.inprogress) <= self._concurrency // 2
        return time.monotonic() >= self._next_poll or (bool(self._unsent) and is_running_dry and not self._is_away)

    def _exchange(self, leases: int) -> None:
        self._exchanged_at = time.monotonic()
        try:
            self._send()
            if leases:
                self._lease(leases)
        except grpc.RpcError as error:
            self._note_outage(error)
            return
        if self._is_away and leases:
            logger.info("The frontier at %s is back", self._address)
            self._is_away = False

    def _note_outage(self, error: grpc.RpcError) -> None:
        if not self._is_away:
            logger.warning("Waiting for `crawler serve` at %s (CRAWLER_FRONTIER): %s", self._address, error.details())
        self._is_away = True
        self._next_poll = time.monotonic() + POLL_SECONDS

    def _send(self) -> None:
        if not self._has_lifted_delay:
            # Scrapy keeps its own pace.
            self._frontier.lift_delay()
            self._has_lifted_delay = True
        if self._unsent:
            self._send_new_requests()

        in_progress = self._engine_slot.inprogress
        done = {(entry.queue, entry.url) for request, entry in self._started if request not in in_progress}
        now = time.monotonic()
        renewed = [lease for name, lease in self._leases.items() if lease.renew_at <= now and name not in done]
        updates = [Entry(url, queue) for queue, url in done]
        updates += [replace(lease.entry, date=int(time.time()) + self._lease_seconds) for lease in renewed]
        if updates:
            self._frontier.update(updates)
        self._started = [(request, entry) for request, entry in self._started if request in in_progress]
        for name in done:
            del self._leases[name]
        for lease in renewed:
            lease.renew_at = now + self._lease_seconds / 3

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
        now = time.monotonic()
        self._urgent = 0
        self._next_poll = now if len(entries) == most else now + POLL_SECONDS
        for entry in entries:
            # A server that was started again has forgotten its leases.
            if (entry.queue, entry.url) not in self._leases:
                self._take(entry, renew_at=now + self._lease_seconds / 3)
        if len(self._ready) > 4 * self._concurrency:
            self._give_back_overtaken()

    def _take(self, entry: Entry, renew_at: float) -> None:
        try:
            # Another program may have put a bare URL.
            request = payload.decode(entry.payload, self._spider) if entry.payload else Request(entry.url)
        except (payload.PayloadError, ValueError) as problem:
            logger.error("The request for %r cannot be read, and stays in the frontier: %s", entry.url, problem)
            self._unreadable += 1
            entry = replace(entry, date=int(time.time()))
        else:
            entry = replace(entry, date=date_of(request))
            heapq.heappush(self._ready, Ready(-request.priority, next(self._numbers), request, entry))
        self._leases[entry.queue, entry.url] = Lease(entry, renew_at)

    def _give_back_overtaken(self) -> None:
        """Requests that higher priorities keep overtaking would otherwise pile up here."""
        self._ready.sort()
        first, rest = self._ready[: 2 * self._concurrency], self._ready[2 * self._concurrency :]
        entries = [ready.entry for ready in rest if ready.entry]
        # Whether or not the call gets through, they are the frontier's again.
        self._ready = first + [ready for ready in rest if not ready.entry]
        for entry in entries:
            del self._leases[entry.queue, entry.url]
        if entries:
            self._frontier.update(entries)

    # What is only in this process.

    def _remember(self, url: str) -> None:
        if len(self._remembered) >= REMEMBERED_URLS:
            self._remembered.clear()
        self._remembered.add(url)

    def _keep_in_memory(self, request: Request, url: str, problem: Exception) -> None:
        self._stats.inc_value("scheduler/unserializable")
        if self._stats.get_value("scheduler/unserializable") <= MAX_WARNINGS:
            logger.warning(
                "%s cannot be stored in the frontier: %s. It is kept in memory, so a kill loses it. "
                "The stat scheduler/unserializable counts such requests",
                request,
                problem,
            )
        self._unstorable_urls.add(url)
        heapq.heappush(self._ready, Ready(-request.priority, next(self._numbers), request, None))
