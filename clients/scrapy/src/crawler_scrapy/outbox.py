"""The requests that are on their way to the frontier."""

from collections.abc import Iterable, Iterator, Sequence

from scrapy import Request

from .frontier import Name, Put

# Most links are a site's navigation. So many bytes of them are kept, ready to be sent again.
REMEMBERED_BYTES = 8 << 20

Discovery = tuple[Name, Put]


class Outbox:
    """Every request is sent, however often it was sent before, since the frontier may have gone back to a backup."""

    def __init__(self) -> None:
        self._unsent: dict[Name, Put] = {}
        # Those of them that this process has not met before.
        self._first_met: dict[Name, Request] = {}
        self._remembered: dict[Name, Put] = {}
        self._remembered_bytes = 0

    def __len__(self) -> int:
        return len(self._unsent)

    def remembered(self, name: Name) -> Put | None:
        return self._remembered.get(name) or self._unsent.get(name)

    def add_first(self, name: Name, put: Put, request: Request) -> None:
        if self._remembered_bytes >= REMEMBERED_BYTES:
            self._remembered.clear()
            self._remembered_bytes = 0
        self._remembered[name] = self._unsent[name] = put
        self._remembered_bytes += len(put)
        self._first_met[name] = request

    def add_again(self, discoveries: Iterable[Discovery]) -> None:
        self._unsent.update(discoveries)

    def puts(self) -> list[Put]:
        return list(self._unsent.values())

    def confirm(self, are_new: Sequence[bool]) -> Iterator[tuple[Request, bool]]:
        """Empties it. Gives the requests that were met for the first time, each with whether it was new."""
        first_met, answers = self._first_met, zip(self._unsent, are_new, strict=False)
        self._unsent, self._first_met = {}, {}
        return ((first_met[name], is_new) for name, is_new in answers if name in first_met)
