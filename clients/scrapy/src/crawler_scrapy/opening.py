"""The *opening*: the first requests of a spider, which every process makes for itself, since they may log it in.

A login leaves cookies or a token in the process, and none in the frontier. Nothing marks a request as a login, but it
has a shape: a start request, and then a chain of requests that are each the only one of their kind, where the pages of
the crawl come in numbers. The requests of that shape are the *steps*. They stay in the process, and stored requests
wait for them.
"""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from scrapy import Request

from .frontier import Name

# Only the first start requests are looked at.
MAX_START_REQUESTS = 100
# More start requests of one kind are a list of pages.
MAX_ROOTS_OF_KIND = 10
# Enough for a home page, a login page, two forms and a page that passes a token on.
MAX_CALLBACKS = 5
MAX_STEPS = 100
# The start requests are taken to have ended after this long without one. Before the first, `start` may be logging in.
QUIET_SECONDS = 0.1
FIRST_START_REQUEST_SECONDS = 60


class Candidate(NamedTuple):
    request: Request
    name: Name
    # How many callbacks lie between it and the start.
    callbacks: int


@dataclass(eq=False)
class Step:
    callbacks: int
    # The queues of its own request, and of those that have led to it.
    queues: frozenset[str]
    # Whether it was completed before, so that its items have been given already.
    is_repeat: bool
    # What it has yielded. Which of that are steps can be told only once it is done.
    children: list[Candidate] = field(default_factory=list)


def of_rare_kinds(candidates: list[Candidate], most: int) -> list[Candidate]:
    """Those of which there are at most `most` with the same callback and method."""
    kinds = [(getattr(it.request.callback, "__qualname__", None), it.request.method) for it in candidates]
    counts = Counter(kinds)
    return [candidate for candidate, kind in zip(candidates, kinds, strict=True) if counts[kind] <= most]


class Opening:
    def __init__(self) -> None:
        self._start_requests: list[Candidate] = []
        self._gathers_until = time.monotonic() + FIRST_START_REQUEST_SECONDS
        self.has_begun = False
        self._names: set[Name] = set()
        self._running: set[Step] = set()
        self._visited_queues: set[str] = set()

    # Before it begins.

    def is_gathering(self) -> bool:
        """Whether more start requests may belong to it."""
        return not self.has_begun and time.monotonic() < self._gathers_until

    def add_start_request(self, request: Request, name: Name) -> None:
        if not self.has_begun and len(self._start_requests) < MAX_START_REQUESTS:
            self._start_requests.append(Candidate(request, name, callbacks=0))
            self._gathers_until = time.monotonic() + QUIET_SECONDS

    def stop_gathering(self) -> None:
        self._gathers_until = 0

    def begin(self) -> list[Candidate]:
        """Gives its first steps."""
        self.has_begun = True
        return self.admit(of_rare_kinds(self._start_requests, MAX_ROOTS_OF_KIND))

    # While it runs.

    def is_running(self) -> bool:
        return bool(self._running)

    def add_step(self, candidate: Candidate, parent: Step | None, is_repeat: bool) -> Step:
        queues = (parent.queues if parent else frozenset()) | {candidate.name.queue}
        step = Step(candidate.callbacks, queues, is_repeat)
        self._running.add(step)
        self._visited_queues |= queues
        return step

    def end_step(self, step: Step) -> list[Candidate]:
        """Gives those of its children that are steps too."""
        self._running.remove(step)
        return self.admit([child for child in of_rare_kinds(step.children, 1) if child.callbacks < MAX_CALLBACKS])

    def holds_back(self, queue: str) -> bool:
        """A host whose own steps have ended need not wait for those of a slow one."""
        is_on_a_way = any(queue in step.queues for step in self._running)
        return self.is_running() and (is_on_a_way or queue not in self._visited_queues)

    def admit(self, candidates: list[Candidate]) -> list[Candidate]:
        """Those that are no steps yet, and for which there is room."""
        admitted = []
        for candidate in candidates:
            if candidate.name not in self._names and len(self._names) < MAX_STEPS:
                self._names.add(candidate.name)
                admitted.append(candidate)
        return admitted
