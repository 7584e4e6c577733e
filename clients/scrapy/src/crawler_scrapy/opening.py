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

from .frontier import Entry, Name

# With this in its `meta`, a request is a step if that is true, and none if it is false.
META_KEY = "crawler_opening"
# The note on a completed step that has led to a form which the site took.
LED_TO_FORM = "led to a form"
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


# A request's callback and method.
Kind = tuple[str | None, str]


@dataclass(eq=False)
class Step:
    callbacks: int
    # That of the start request from which it comes.
    first_kind: Kind
    # The queues of its own request, and of those that have led to it.
    queues: frozenset[str]
    # Whether it is a form, or comes after one.
    is_past_form: bool
    # Whether it was completed before, so that its items have been given already.
    is_repeat: bool
    # Whether it has led to a form before. If it fails now, this process is probably not logged in.
    is_needed: bool
    # What it has yielded. Which of that are steps can be told only once it is done.
    children: list[Candidate] = field(default_factory=list)


def kind_of(request: Request) -> Kind:
    return getattr(request.callback, "__qualname__", None), request.method


def has_steady_name(request: Request) -> bool:
    """A form or a redirect may have a new token each time, and with that a new name."""
    return request.method == "GET" and "redirect_urls" not in request.meta


def of_rare_kinds(candidates: list[Candidate], most: int) -> list[Candidate]:
    """Those of which there are at most `most` of a kind, and not too far from the start, unless they say otherwise."""
    counts = Counter({it.name: kind_of(it.request) for it in candidates}.values())

    def is_step(candidate: Candidate) -> bool:
        has_shape = counts[kind_of(candidate.request)] <= most and candidate.callbacks < MAX_CALLBACKS
        return bool(candidate.request.meta.get(META_KEY, has_shape))

    return list(filter(is_step, candidates))


class Opening:
    def __init__(self) -> None:
        self._start_requests: list[Candidate] = []
        self._gathers_until = time.monotonic() + FIRST_START_REQUEST_SECONDS
        self.has_begun = False
        self.has_start_ended = False
        self._names: set[Name] = set()
        self._running: set[Step] = set()
        self._visited: set[tuple[Kind, str]] = set()

    # Before it begins.

    def is_gathering(self) -> bool:
        """Whether more start requests may belong to it."""
        return not self.has_begun and time.monotonic() < self._gathers_until

    def add_start_request(self, request: Request, name: Name) -> None:
        if not self.has_begun and len(self._start_requests) < MAX_START_REQUESTS:
            self._start_requests.append(Candidate(request, name, callbacks=0))
            self._gathers_until = time.monotonic() + QUIET_SECONDS

    def note_end_of_start(self) -> None:
        self.has_start_ended = True
        self._gathers_until = 0

    def begin(self) -> list[Candidate]:
        """Gives its first steps."""
        self.has_begun = True
        return self.admit(of_rare_kinds(self._start_requests, MAX_ROOTS_OF_KIND))

    # While it runs.

    def add_step(self, candidate: Candidate, parent: Step | None, stored: Entry | None) -> Step:
        """`stored` is what the frontier has under its name."""
        request, name, callbacks = candidate
        step = Step(callbacks, kind_of(request), frozenset([name.queue]), request.method != "GET", False, False)
        if parent:
            step.first_kind = parent.first_kind
            step.queues |= parent.queues
            step.is_past_form |= parent.is_past_form
        if stored:
            step.is_repeat, step.is_needed = stored.date == 0, stored.payload == LED_TO_FORM
        elif parent and not has_steady_name(request):
            step.is_repeat, step.is_needed = parent.is_repeat, parent.is_needed
        if parent and callbacks == parent.callbacks:
            # It is the parent's retry or redirect.
            step.is_needed |= parent.is_needed
        self._running.add(step)
        self._visited.update((step.first_kind, queue) for queue in step.queues)
        return step

    def end_step(self, step: Step) -> list[Candidate]:
        """Gives those of its children that are steps too."""
        self._running.remove(step)
        return self.admit(of_rare_kinds(step.children, 1))

    def holds_back(self, queue: str) -> bool:
        """Among hosts that start alike, one whose own steps have ended need not wait for those of a slow one."""
        return any(
            queue in step.queues or step.is_past_form or (step.first_kind, queue) not in self._visited
            for step in self._running
        )

    def admit(self, candidates: list[Candidate]) -> list[Candidate]:
        """Those that are no steps yet, and for which there is room."""
        admitted = []
        for candidate in candidates:
            if candidate.name not in self._names and len(self._names) < MAX_STEPS:
                self._names.add(candidate.name)
                admitted.append(candidate)
        return admitted
