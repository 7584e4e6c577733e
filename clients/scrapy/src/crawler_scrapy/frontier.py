"""One crawl of a frontier, over gRPC. Each call blocks, raises `grpc.RpcError` if it fails, and may be repeated."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NewType

import grpc

from .messages import CLASSES

TOKEN_VARIABLE = "CRAWLER_API_TOKEN"
# The spider stands still during a call, so none may take long.
TIMEOUT_SECONDS = 5
PROBE_SECONDS = 0.5
# The server takes messages of 4 MiB.
MESSAGE_BYTES = 2 << 20
OK = 0
METADATA_KEY = "scrapy.request"
CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.max_receive_message_length", -1),
]

# An exchange with one item, encoded. Several of them joined are an exchange with all their items.
Put = NewType("Put", bytes)


class Name(NamedTuple):
    """What the frontier knows a request by."""

    queue: str
    url: str
    # It is false for a URL that another program has put, whose duplicates the server's key rules find.
    is_exact: bool = True


class Entry(NamedTuple):
    """A request as the frontier has it. A queue gives its entries in the order of their dates."""

    name: Name
    payload: str = ""
    # In seconds since 1970. An entry that is updated with 0 is completed.
    date: int = 0


class Order(NamedTuple):
    """The leases that an exchange asks for."""

    most: int
    seconds: int
    # The most from these queues.
    most_by_queue: Mapping[str, int]


class Answer(NamedTuple):
    # For each put that is a discovery, whether it was new.
    are_new: list[bool]
    leased: list[Entry]


def payload_of(info: Any) -> str:
    return "".join(text for it in info.metadata if it.key == METADATA_KEY for text in it.value.values)


def in_messages(puts: Sequence[Put]) -> Iterator[tuple[bytes, bool]]:
    """Gives at least one message, each with whether it is the last."""
    message = bytearray()
    for put in puts:
        if len(message) > MESSAGE_BYTES:
            yield bytes(message), False
            message.clear()
        message += put
    yield bytes(message), True


class Frontier:
    def __init__(self, address: str, crawl_id: str) -> None:
        self._crawl_id = crawl_id
        self._channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)
        self._method = functools.cache(self._make_method)
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        self._headers = (("authorization", f"Bearer {token}"),) if token else None

    def close(self) -> None:
        self._channel.close()

    def probe(self) -> None:
        """Fails quickly unless the server is answering."""
        self._call("Exchange", b"", "Empty", PROBE_SECONDS)

    def lift_delay(self) -> None:
        self._call("SetDelay", CLASSES["QueueDelayParams"](crawlID=self._crawl_id).SerializeToString(), "Empty")

    def discovery(self, entry: Entry) -> Put:
        """Adds the entry if it is new."""
        exchange = CLASSES["ExchangeRequest"]()
        info = exchange.items.add().discovered.info
        info.first_date = entry.date
        self._fill(info, entry)
        return Put(exchange.SerializeToString())

    def update(self, entry: Entry) -> Put:
        """Ends the entry's lease, and gives it its date."""
        exchange = CLASSES["ExchangeRequest"]()
        known = exchange.items.add().known
        known.refetchable_from_date = entry.date
        self._fill(known.info, entry)
        return Put(exchange.SerializeToString())

    def exchange(self, puts: Sequence[Put], order: Order | None) -> Answer:
        """Makes the puts in order, and then leases."""
        answer = Answer([], [])
        for message, is_last in in_messages(puts):
            if is_last and order:
                message += self._encode_order(order)
            reply = self._call("Exchange", message, "ExchangeAnswer")
            answer.are_new.extend(status == OK for status in reply.statuses)
            for info in reply.leased:
                answer.leased.append(Entry(Name(info.key, info.url, info.exact), payload_of(info)))
        return answer

    def find(self, name: Name) -> Entry | None:
        request = CLASSES["URLStatusRequest"](url=name.url, key=name.queue, crawlID=self._crawl_id)
        try:
            known = self._call("GetURLStatus", request.SerializeToString(), "URLItem").known
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.NOT_FOUND:
                return None
            raise
        # Otherwise the server has answered for another spelling.
        return Entry(name, payload_of(known.info), known.refetchable_from_date) if known.info.url == name.url else None

    def pending(self) -> int:
        params = CLASSES["QueueWithinCrawlParams"](crawlID=self._crawl_id)
        return int(self._call("GetStats", params.SerializeToString(), "Stats").size)

    def _encode_order(self, order: Order) -> bytes:
        params = CLASSES["GetParams"](crawlID=self._crawl_id, max_urls=order.most, delay_requestable=order.seconds)
        for queue, most in order.most_by_queue.items():
            params.max_urls_by_key.add(key=queue, value=most)
        return bytes(CLASSES["ExchangeRequest"](get=params).SerializeToString())

    def _fill(self, info: Any, entry: Entry) -> None:
        info.key, info.url, info.exact = entry.name
        info.crawlID = self._crawl_id
        if entry.payload:
            info.metadata.add(key=METADATA_KEY).value.values.append(entry.payload)

    def _make_method(self, name: str, answer: str) -> Any:
        return self._channel.unary_unary(f"/urlfrontier.URLFrontier/{name}", None, CLASSES[answer].FromString)

    def _call(self, name: str, request: bytes, answer: str, timeout: float = TIMEOUT_SECONDS) -> Any:
        return self._method(name, answer)(request, timeout=timeout, metadata=self._headers)
