"""When to ask the frontier for leases, and for which.

Scrapy keeps a pace for each host. So a process needs requests for every host that it could ask now, and no more for the
hosts that already have some waiting.
"""

import time
from collections import Counter

from .frontier import Entry, Order
from .tasks import ReadyTasks

# How often the frontier is asked while there is no sign that it has more.
POLL_SECONDS = 0.1
# The most leases that wait in a process, in batches.
MAX_BATCHES = 16


class Demand:
    def __init__(self, ready: ReadyTasks, batch: int, lease_seconds: int) -> None:
        self._ready = ready
        self.batch = batch
        self._lease_seconds = lease_seconds
        # The queues that probably have more to give.
        self._promising: set[str] = set()
        # By queue, how many new requests go before those that wait here.
        self._urgent = Counter[str]()
        self._next_poll = 0.0

    def note_new_request(self, queue: str, is_urgent: bool) -> None:
        self._promising.add(queue)
        if is_urgent:
            self._urgent[queue] += 1

    def order(self, has_idle_slot: bool, held_back: Counter[str]) -> Order | None:
        """`None` if it is not worth asking. `held_back` counts the leases that wait for the opening."""
        if has_idle_slot and not self._urgent:
            return None
        stock = self._ready.count_by_queue + held_back if held_back else self._ready.count_by_queue
        may_have_others = time.monotonic() >= self._next_poll or not self._promising <= stock.keys()
        if not self._urgent and (not may_have_others or stock.total() >= MAX_BATCHES * self.batch):
            return None
        return Order(self.batch, self._lease_seconds, {queue: self._urgent[queue] for queue in stock})

    def note_answer(self, order: Order, leased: list[Entry]) -> None:
        self._promising &= order.most_by_queue.keys()
        if len(leased) == order.most:
            self._promising.update(entry.name.queue for entry in leased)
        self._urgent.clear()
        self._next_poll = time.monotonic() + POLL_SECONDS
