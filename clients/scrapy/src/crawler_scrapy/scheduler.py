"""The scheduler.

It gathers what the spider yields, and now and then makes an *exchange* with the frontier: it flushes the items, sends
the new requests, completes the requests that the engine is done with, and leases more, in that order. The engine is
done with a request only when all that its callback yielded has come here or passed the pipelines. So at any moment a
request is still pending in the frontier, or all that it led to is safe.
"""

import functools
import logging
import time
from collections import Counter

from scrapy import Request, Spider, signals
from scrapy.core import scheduler
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import create_looping_call

from . import payload
from .demand import POLL_SECONDS, Demand
from .engine import Engine, is_one_off_command
from .feeds import Feeds
from .frontier import Answer, Entry, Frontier, Name, Order
from .leases import Leases
from .link import Link
from .names import Names, Source, date_of
from .opening import LED_TO_FORM, Candidate, Opening, Step, has_steady_name
from .outbox import Outbox
from .tasks import ReadyTasks, Task

logger = logging.getLogger(__name__)

DEFAULT_ADDRESS = "127.0.0.1:7071"
DEFAULT_LEASE_SECONDS = 15
MAX_CRAWL_ID_BYTES = 255
# The longest time between two exchanges, which bounds what a kill repeats.
EXCHANGE_SECONDS = 0.5
REMINDER_SECONDS = 60
MAX_UNSENT = 2000
MAX_WARNINGS = 5


class Scheduler(scheduler.BaseScheduler):
    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        assert crawler.stats and crawler.spider
        self._crawler = crawler
        self._stats = crawler.stats
        self._spider = crawler.spider
        self._address: str = settings.get("CRAWLER_FRONTIER") or DEFAULT_ADDRESS
        self._crawl_id: str = settings.get("CRAWLER_CRAWL_ID") or crawler.spider.name
        if len(self._crawl_id.encode()) > MAX_CRAWL_ID_BYTES:
            raise ValueError(f"set CRAWLER_CRAWL_ID to a name of at most {MAX_CRAWL_ID_BYTES} bytes")
        self._frontier = Frontier(self._address, self._crawl_id)
        self._link = Link(self._frontier, self._address)
        self._timer = create_looping_call(self._tick)
        self._opening = Opening()

        # On the way to the frontier.
        self._names = Names(crawler)
        self._start = Source("start")
        self._outbox = Outbox()
        self._unstorable: set[Name] = set()

        # On the way from it.
        self._leases = Leases(max(settings.getint("CRAWLER_LEASE", DEFAULT_LEASE_SECONDS), 3))
        self._held_back: list[Task] = []
        self._started: dict[Request, Task] = {}
        self._unreadable: set[Name] = set()

        self._has_met_new = False
        self._has_seen_pending = False
        self._has_run_dry = False
        self._keeps_engine_waiting = False
        self._next_exchange = 0.0
        self._next_reminder = 0.0

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> scheduler.BaseScheduler:  # type: ignore[override]
        # A look at one page must not use up the requests of the spider's crawl.
        return scheduler.Scheduler.from_crawler(crawler) if is_one_off_command() else cls(crawler)

    # What the engine calls.

    def open(self, spider: Spider) -> None:
        self._engine = Engine(self._crawler, self._keeps_items)
        self._link.check()
        self._feeds = Feeds(self._crawler, [spider, *self._engine.pipelines])
        self._ready = ReadyTasks(self._engine)
        batch = 2 * (self._crawler.settings.getint("CONCURRENT_REQUESTS") or 100)
        self._demand = Demand(self._ready, batch, self._leases.seconds)
        logger.info("Requests are kept in the crawl %r of the frontier at %s", self._crawl_id, self._address)
        self._timer.start(POLL_SECONDS, now=False)

    def close(self, reason: str) -> None:
        if self._timer.running:
            self._timer.stop()
            self._end_finished_tasks()
            self._leases.give_back_all()
            if not self._link.attempt(lambda: self._send(None), is_last_chance=True):
                logger.warning("The frontier is away, so the next run repeats this one's last requests")
        self._frontier.close()
        if reason == "finished" and not self._has_seen_pending and not self._stats.get_value("scheduler/dequeued"):
            logger.info("The crawl %r was complete already. To crawl afresh, set CRAWLER_CRAWL_ID", self._crawl_id)

    def enqueue_request(self, request: Request) -> bool:
        self._has_run_dry = False
        origin = self._engine.take_origin(request)
        parent = self._started.get(origin.parent) if origin else None
        is_start_request = not origin and bool(request.meta.get("is_start_request"))
        name = self._names.name_of(request, parent.source if parent else self._start if is_start_request else None)
        if is_start_request:
            self._opening.add_start_request(request, name)
        if origin and parent and parent.step and not self._outbox.remembered(name):
            parent.step.children.append(Candidate(request, name, parent.step.callbacks + origin.is_from_callback))
            return True
        is_first_met = self._store(request, name, parent)
        if len(self._outbox) >= MAX_UNSENT:
            self._exchange(None)
        return is_first_met

    def next_request(self) -> Request | None:
        self._end_finished_tasks()
        best = self._ready.best_slot()
        if not self._opening.is_gathering():
            if not self._opening.has_begun and not self._opening.has_start_ended:
                # `start` may be waiting for its own login.
                self._add_steps(self._opening.begin(), None)
                best = self._ready.best_slot()
            held_back = Counter(task.name.queue for task in self._held_back)
            order = self._demand.order(has_idle_slot=best is not None and best[1] == 0, held_back=held_back)
            if order:
                self._exchange(order)
                best = self._ready.best_slot()
        if not best:
            return None
        task = self._ready.pop(best[0])
        self._started[task.request] = task
        self._keeps_engine_waiting = self._has_run_dry = False
        self._stats.inc_value("scheduler/dequeued")
        return task.request

    def has_pending_requests(self) -> bool:
        """The engine asks only once the start requests have ended."""
        if not self._opening.has_start_ended:
            self._opening.note_end_of_start()
            self._engine.wake()
            return True
        self._end_finished_tasks()
        # A request from `spider_idle` may have been done by an earlier run. That signal must then come again.
        has_met_new, self._has_met_new = self._has_met_new, False
        has_more = bool(self._ready) or self._link.attempt(self._count_pending) != 0
        self._keeps_engine_waiting = has_more or has_met_new
        if has_met_new:
            self._engine.wake()
        self._has_run_dry = not self._keeps_engine_waiting
        return self._keeps_engine_waiting

    # Exchanges.

    def _tick(self) -> None:
        if time.monotonic() >= self._next_exchange:
            self._exchange(None)
        # A spider that keeps itself open would get `spider_idle` each time.
        if not self._has_run_dry:
            self._engine.wake()

    def _count_pending(self) -> int:
        """What other processes have leased counts too, since it may lead to more."""
        self._send(None)
        pending = max(self._frontier.pending() - len(self._unreadable), 0)
        self._has_seen_pending |= pending > 0
        if pending and self._keeps_engine_waiting and time.monotonic() >= self._next_reminder:
            logger.info("Waiting for %d requests that are leased, or whose queues are held back", pending)
            self._next_reminder = time.monotonic() + REMINDER_SECONDS
        return pending

    def _exchange(self, order: Order | None) -> None:
        self._end_finished_tasks()
        answer = self._link.attempt(lambda: self._send(order))
        if answer and order:
            self._demand.note_answer(order, answer.leased)
            self._take(answer.leased)

    def _send(self, order: Order | None) -> Answer:
        self._next_exchange = time.monotonic() + EXCHANGE_SECONDS
        self._feeds.flush()
        puts = self._outbox.puts() + [self._frontier.update(entry) for entry in self._leases.due_updates()]
        answer = self._frontier.exchange(puts, order) if puts or order else Answer([], [])
        self._leases.confirm()
        for request, is_new in self._outbox.confirm(answer.are_new):
            self._stats.inc_value("scheduler/enqueued" if is_new else "dupefilter/filtered")
            if not is_new:
                self._crawler.signals.send_catch_log(signals.request_dropped, request=request, spider=self._spider)
        return answer

    # From the spider to the frontier.

    def _store(self, request: Request, name: Name, parent: Task | None) -> bool:
        """False if this process has met the request before."""
        put = self._outbox.remembered(name)
        is_first_met = not put and name not in self._unstorable
        if put:
            self._outbox.add_again([(name, put)])
        elif is_first_met:
            try:
                put = self._frontier.discovery(Entry(name, payload.encode(request, self._spider), date_of(request)))
            except payload.PayloadError as problem:
                self._keep_in_memory(request, name, parent, problem)
            else:
                self._outbox.add_first(name, put, request)
                self._has_met_new = True
                self._demand.note_new_request(name.queue, is_urgent=self._ready.would_overtake(request))
        if put and parent:
            parent.discoveries.append((name, put))
        if not is_first_met:
            self._stats.inc_value("dupefilter/filtered")
        return is_first_met

    def _keep_in_memory(self, request: Request, name: Name, parent: Task | None, problem: Exception) -> None:
        self._unstorable.add(name)
        if parent and parent.step and parent.step.is_repeat:
            # The parent was completed, and that only after this.
            return
        self._stats.inc_value("scheduler/unserializable")
        if self._stats.get_value("scheduler/unserializable") <= MAX_WARNINGS:
            logger.warning(
                "%s cannot be stored in the frontier: %s. It is kept in memory, and if this process ends first, the "
                "page that led to it is fetched again. The stat scheduler/unserializable counts such requests",
                request,
                problem,
            )
        is_start_request = not parent and request.meta.get("is_start_request")
        if is_start_request and (steps := self._opening.admit([Candidate(request, name, callbacks=0)])):
            self._add_steps(steps, None)
            return
        # One that has no parent comes from a pipeline or a signal, on behalf of one of the requests with the engine.
        parents = [parent] if parent else self._started.values()
        self._add_task(
            Task(request, name, frozenset(name for task in parents for name in task.holds), Source(name.url))
        )

    def _end_finished_tasks(self) -> None:
        for request in self._started.keys() - self._engine.in_progress:
            task = self._started.pop(request)
            if task.step and task.step.is_needed and request in self._engine.failed and not task.step.children:
                self._stop_for_failed_login(request)
                continue
            if task.step:
                self._end_step(task, task.step)
            self._outbox.add_again(task.discoveries)
            self._leases.let_go(task.holds)

    # From the frontier to the engine.

    def _take(self, leased: list[Entry]) -> None:
        if leased and not self._opening.has_begun:
            self._add_steps(self._opening.begin(), None)
        for entry in leased:
            if entry.name not in self._unreadable and (request := self._request_of(entry)):
                # It may be a step, and a server that was started again has forgotten its leases.
                if entry.name not in self._leases:
                    self._add_task(Task(request, entry.name, frozenset([entry.name]), Source(entry.name.url), True))
                self._leases.add(entry._replace(date=date_of(request)))
        batch = self._demand.batch
        if max(self._ready.count_by_queue.values(), default=0) > 2 * batch:
            # Requests that higher priorities keep overtaking would otherwise pile up here.
            overtaken = self._ready.take_out(lambda task, place: task.is_leased and place >= batch)
            self._leases.give_back(task.name for task in overtaken)

    def _request_of(self, entry: Entry) -> Request | None:
        try:
            # Another program may have put a bare URL.
            return payload.decode(entry.payload, self._spider) if entry.payload else Request(entry.name.url)
        except (payload.PayloadError, ValueError) as problem:
            logger.error("The request for %r cannot be read, and stays in the frontier: %s", entry.name.url, problem)
            self._unreadable.add(entry.name)
            return None

    def _add_task(self, task: Task) -> None:
        self._leases.hold(task.holds)
        if task.is_leased and self._opening.holds_back(task.name.queue):
            self._held_back.append(task)
        else:
            self._ready.add(task)

    # The opening.

    def _add_steps(self, candidates: list[Candidate], parent: Task | None) -> None:
        for number, candidate in enumerate(candidates):
            request, name, _ = candidate
            stored = self._link.attempt(functools.partial(self._frontier.find, name))
            step = self._opening.add_step(candidate, parent.step if parent else None, stored)
            if step.is_repeat:
                logger.info("Making %s again, since it may log this process in", request)
            if step.is_needed:
                self._leases.notes[name] = LED_TO_FORM
            label = (
                name.url if has_steady_name(request) else f"{(parent.source if parent else self._start).label} {number}"
            )
            holds = (parent.holds if parent else frozenset()) | {name}
            self._add_task(Task(request, name, holds, Source(label), step=step))
        self._release_held_back({candidate.name for candidate in candidates})

    def _end_step(self, task: Task, step: Step) -> None:
        if task.request.method != "GET" and task.request not in self._engine.failed:
            self._leases.notes.update(dict.fromkeys(task.holds, LED_TO_FORM))
        steps = self._opening.end_step(step)
        self._add_steps(steps, task)
        for child in step.children:
            if child not in steps:
                self._store(child.request, child.name, task)

    def _stop_for_failed_login(self, request: Request) -> None:
        """The step never ends, so the stored requests go on waiting for it."""
        logger.error(
            "%s has failed, and earlier it led to a login or another form. The spider stops, so that no stored "
            "request is spent without that. Run it again later, or give that request meta={'crawler_opening': False}",
            request,
        )
        self._engine.close_spider("login_failed")

    def _release_held_back(self, new_steps: set[Name]) -> None:
        tasks, self._held_back = self._held_back, []
        for task in tasks:
            if task.name not in new_steps:
                self._add_task(task)
            self._leases.let_go(task.holds)

    def _keeps_items(self, request: Request) -> bool:
        task = self._started.get(request)
        return not (task and task.step and task.step.is_repeat)
