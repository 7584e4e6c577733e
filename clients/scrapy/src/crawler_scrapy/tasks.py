"""The requests that wait in this process, and which of them goes next."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from scrapy import Request

from .engine import Engine
from .frontier import Name
from .names import Source
from .opening import Step
from .outbox import Discovery


@dataclass(eq=False)
class Task:
    """A request that waits for the engine, or is with it."""

    request: Request
    name: Name
    # The entries that cannot be completed before it is done.
    holds: frozenset[Name]
    # That of the requests which it yields.
    source: Source
    # Whether it came from the frontier. Otherwise it is a step, or the frontier could not store it.
    is_leased: bool = False
    step: Step | None = None
    # What it has sent so far. That is sent again with its completion, so that no backup has the one without the other.
    discoveries: list[Discovery] = field(default_factory=list)


class ReadyTasks:
    """As in Scrapy, the slot with the fewest downloads goes first, and within a slot the highest priority."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._numbers = itertools.count()
        # By slot, a heap. The slot that was served last comes last.
        self._heaps: dict[str, list[tuple[int, int, Task]]] = {}
        self.count_by_queue = Counter[str]()

    def __len__(self) -> int:
        return self.count_by_queue.total()

    def __iter__(self) -> Iterator[Task]:
        return (task for heap in self._heaps.values() for _, _, task in heap)

    def add(self, task: Task) -> None:
        heap = self._heaps.setdefault(self._engine.slot_of(task.request), [])
        heapq.heappush(heap, (-task.request.priority, next(self._numbers), task))
        self.count_by_queue[task.name.queue] += 1

    def best_slot(self) -> tuple[str, int] | None:
        """The slot that goes next, and its downloads."""
        if not self._heaps:
            return None
        downloads = self._engine.downloads_by_slot()
        free = [slot for slot in self._heaps if downloads[slot] < self._engine.most_downloads_of(slot)]
        # A tie goes to the one that was served last. A slow one would keep the place for long.
        best = min(reversed(free), key=downloads.__getitem__, default=None)
        return None if best is None else (best, downloads[best])

    def pop(self, slot: str) -> Task:
        heap = self._heaps.pop(slot)
        _, _, task = heapq.heappop(heap)
        if heap:
            self._heaps[slot] = heap
        self._count_out(task)
        return task

    def would_overtake(self, request: Request) -> bool:
        heap = self._heaps.get(self._engine.slot_of(request))
        return heap is not None and -request.priority < heap[0][0]

    def take_out(self, is_unwanted: Callable[[Task, int], bool]) -> list[Task]:
        """`is_unwanted` is also told how many tasks are before each one in its slot."""
        taken = []
        for slot, heap in list(self._heaps.items()):
            kept = []
            for place, waiting in enumerate(sorted(heap)):
                if is_unwanted(waiting[2], place):
                    taken.append(waiting[2])
                    self._count_out(waiting[2])
                else:
                    kept.append(waiting)
            self._heaps[slot] = kept
            if not kept:
                del self._heaps[slot]
        return taken

    def _count_out(self, task: Task) -> None:
        self.count_by_queue[task.name.queue] -= 1
        if not self.count_by_queue[task.name.queue]:
            del self.count_by_queue[task.name.queue]
