"""Waiting while the frontier is away, or the items cannot be written."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import grpc

from .frontier import TOKEN_VARIABLE, Frontier

logger = logging.getLogger(__name__)

RETRY_SECONDS = 0.1

T = TypeVar("T")


class RefusedError(Exception):
    """The server will not work with this client, so waiting is no use."""


class Link:
    def __init__(self, frontier: Frontier, address: str) -> None:
        self._frontier = frontier
        self._address = address
        self.is_down = False
        self._is_prepared = False
        self._next_try = 0.0

    def check(self) -> None:
        """For the start. A server that does not answer yet is waited for."""
        try:
            self._frontier.probe()
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                problem = f"did not let this spider in; set {TOKEN_VARIABLE} to the token that the server has"
            elif error.code() == grpc.StatusCode.UNIMPLEMENTED:
                problem = "is older than this scheduler, or is not `crawler serve`; upgrade it"
            else:
                return
            raise RefusedError(f"the frontier at {self._address} {problem}") from None

    def attempt(self, work: Callable[[], T], *, is_last_chance: bool = False) -> T | None:
        """Gives `None` if `work` has failed, or was not tried because it failed a moment ago."""
        started = time.monotonic()
        if self.is_down and started < self._next_try and not is_last_chance:
            return None
        try:
            if self.is_down:
                self._frontier.probe()
            if not self._is_prepared:
                # Scrapy keeps its own pace.
                self._frontier.lift_delay()
            result = work()
        except grpc.RpcError as error:
            self._note_failure(f"`crawler serve` at {self._address} (CRAWLER_FRONTIER): {error.details()}", started)
            return None
        except OSError as error:
            self._note_failure(f"the items to be written: {error}", started)
            return None
        if self.is_down:
            logger.info("The frontier at %s is back", self._address)
        self.is_down, self._is_prepared = False, True
        return result

    def _note_failure(self, problem: str, started: float) -> None:
        if not self.is_down:
            logger.warning("Waiting for %s", problem)
        self.is_down, self._is_prepared = True, False
        # The downloads that are under way get at least half of the time.
        now = time.monotonic()
        self._next_try = now + max(RETRY_SECONDS, now - started)
