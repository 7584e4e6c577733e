"""The requests that this process has leased, and when each may be completed."""

import time
from collections import Counter
from dataclasses import dataclass, replace

from .frontier import Entry, Frontier, Name


@dataclass
class Lease:
    entry: Entry
    renew_at: float


class Leases:
    """A lease has *holders*: its own request, and those that it has led to and that are only in memory.

    It is completed when the last has let go. So if the process ends before, the frontier has it fetched again.
    """

    def __init__(self, frontier: Frontier, seconds: int) -> None:
        self._frontier = frontier
        self._seconds = seconds
        self._leases: dict[Name, Lease] = {}
        self._holders = Counter[Name]()
        self._done: list[Name] = []

    def __contains__(self, name: Name) -> bool:
        return name in self._leases

    def add(self, entry: Entry) -> None:
        self._leases[entry.name] = Lease(entry, self._next_renewal())

    def hold(self, names: frozenset[Name]) -> None:
        self._holders.update(names)

    def let_go(self, names: frozenset[Name]) -> None:
        for name in names:
            self._holders[name] -= 1
            if not self._holders[name]:
                del self._holders[name]
                self._done.append(name)

    def complete_and_renew(self) -> None:
        now = time.monotonic()
        due = [lease for name, lease in self._leases.items() if lease.renew_at <= now and name in self._holders]
        updates = [Entry(url, queue) for queue, url in self._done]
        updates += [replace(lease.entry, date=int(time.time()) + self._seconds) for lease in due]
        if updates:
            self._frontier.update(updates)
        for name in self._done:
            del self._leases[name]
        self._done = []
        for lease in due:
            lease.renew_at = self._next_renewal()

    def give_back(self, names: list[Name]) -> None:
        """If the call fails, the leases just run out."""
        entries = [self._leases.pop(name).entry for name in names]
        for name in names:
            del self._holders[name]
        if entries:
            self._frontier.update(entries)

    def give_back_all(self) -> None:
        self.give_back(list(self._holders))

    def _next_renewal(self) -> float:
        return time.monotonic() + self._seconds / 3
