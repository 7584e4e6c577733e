"""The entries that this process is working on, and when each may be completed."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .frontier import Entry, Name


@dataclass
class Lease:
    entry: Entry
    renew_at: float


class Leases:
    """An entry has *holders*: its own request, and those that it has led to and that are only in memory.

    It is completed when the last has let go. So if the process ends before, the frontier has it fetched again.
    """

    def __init__(self, seconds: int) -> None:
        self.seconds = seconds
        self._holders = Counter[Name]()
        # A step of the opening is held without being leased.
        self._leases: dict[Name, Lease] = {}
        # What the frontier has yet to be told.
        self._updates: dict[Name, Entry] = {}
        # What some entries are to keep once they are completed.
        self.notes: dict[Name, str] = {}

    def __contains__(self, name: Name) -> bool:
        return name in self._holders or name in self._updates

    def add(self, entry: Entry) -> None:
        """The frontier has leased the entry to this process. It needs a holder."""
        if entry.name in self._holders:
            self._leases[entry.name] = Lease(entry, self._next_renewal())

    def hold(self, names: frozenset[Name]) -> None:
        self._holders.update(names)
        for name in names:
            self._updates.pop(name, None)

    def let_go(self, names: Iterable[Name]) -> None:
        for name in self._freed(names):
            self._leases.pop(name, None)
            self._updates[name] = Entry(name, self.notes.get(name, ""))

    def give_back(self, names: Iterable[Name]) -> None:
        """As `let_go`, for holders that have not done their work."""
        for name in self._freed(names):
            if lease := self._leases.pop(name, None):
                self._updates[name] = lease.entry

    def give_back_all(self) -> None:
        self.give_back(list(self._holders.elements()))

    def _freed(self, names: Iterable[Name]) -> Iterator[Name]:
        """Takes a holder from each, and gives those that have none left."""
        for name in names:
            self._holders[name] -= 1
            if not self._holders[name]:
                del self._holders[name]
                yield name

    def due_updates(self) -> list[Entry]:
        """The completions, the returns and the renewals. They stay due until `confirm` is called."""
        now = time.monotonic()
        for name, lease in self._leases.items():
            if lease.renew_at <= now:
                self._updates[name] = lease.entry._replace(date=int(time.time()) + self.seconds)
        return list(self._updates.values())

    def confirm(self) -> None:
        for name in self._updates.keys() & self._leases.keys():
            self._leases[name].renew_at = self._next_renewal()
        self._updates.clear()

    def _next_renewal(self) -> float:
        return time.monotonic() + self.seconds / 3
