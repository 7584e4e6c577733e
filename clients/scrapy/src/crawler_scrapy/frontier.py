"""One crawl of a frontier, over gRPC. Each call blocks, raises `grpc.RpcError` if it fails, and may be repeated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import grpc

from .messages import CLASSES

# The spider stands still during a call, so none may take long.
TIMEOUT_SECONDS = 5
PROBE_SECONDS = 0.5
# The server takes messages of 4 MiB.
BATCH_BYTES = 1 << 20
OK = 0
METADATA_KEY = "scrapy.request"
CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 1000)]

# A queue and a URL.
Name = tuple[str, str]


@dataclass(frozen=True)
class Entry:
    """A request as the frontier has it. A queue gives its entries in the order of their dates."""

    url: str
    queue: str
    payload: str = ""
    # In seconds since 1970. An entry that is updated with 0 is completed.
    date: int = 0

    @property
    def name(self) -> Name:
        return self.queue, self.url


class Frontier:
    def __init__(self, address: str, crawl_id: str) -> None:
        self._crawl_id = crawl_id
        self._channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)

    def close(self) -> None:
        self._channel.close()

    def probe(self) -> None:
        """Fails quickly unless the server is answering."""
        self._call(self._channel.unary_unary, "GetActive", CLASSES["Empty"](), "Empty", PROBE_SECONDS)

    def lift_delay(self) -> None:
        self._call(self._channel.unary_unary, "SetDelay", CLASSES["QueueDelayParams"](crawlID=self._crawl_id), "Empty")

    def discover(self, entries: Sequence[Entry]) -> list[bool]:
        """Tells for each entry whether it was new."""
        batches = [CLASSES["DiscoveredBatch"]()]
        batch_bytes = 0
        for entry in entries:
            if batch_bytes > BATCH_BYTES:
                batches.append(CLASSES["DiscoveredBatch"]())
                batch_bytes = 0
            info = batches[-1].items.add(first_date=entry.date)
            self._fill(info, entry)
            batch_bytes += info.ByteSize()
        acks = self._call(self._channel.stream_stream, "PutDiscovered", iter(batches), "BatchAck")
        return [status == OK for ack in acks for status in ack.statuses]

    def update(self, entries: Sequence[Entry]) -> None:
        """Ends the entries' leases, and gives each its date."""
        items = []
        for entry in entries:
            item = CLASSES["URLItem"]()
            item.known.refetchable_from_date = entry.date
            self._fill(item.known.info, entry)
            items.append(item)
        list(self._call(self._channel.stream_stream, "PutURLs", iter(items), "Empty"))

    def lease(self, most: int, seconds: int) -> list[Entry]:
        params = CLASSES["GetParams"](crawlID=self._crawl_id, max_urls=most, delay_requestable=seconds)
        entries = []
        for info in self._call(self._channel.unary_stream, "GetURLs", params, "URLInfo"):
            payload = "".join(text for it in info.metadata if it.key == METADATA_KEY for text in it.value.values)
            entries.append(Entry(info.url, info.key, payload))
        return entries

    def first_spelling(self, entry: Entry) -> str | None:
        """The URL that was put first, of those that the frontier takes for that of `entry`."""
        request = CLASSES["URLStatusRequest"](url=entry.url, key=entry.queue, crawlID=self._crawl_id)
        try:
            return str(self._call(self._channel.unary_unary, "GetURLStatus", request, "URLItem").known.info.url)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.NOT_FOUND:
                return None
            raise

    def pending(self) -> int:
        params = CLASSES["QueueWithinCrawlParams"](crawlID=self._crawl_id)
        return int(self._call(self._channel.unary_unary, "GetStats", params, "Stats").size)

    def _fill(self, info: Any, entry: Entry) -> None:
        info.url = entry.url
        info.key = entry.queue
        info.crawlID = self._crawl_id
        if entry.payload:
            info.metadata.add(key=METADATA_KEY).value.values.append(entry.payload)

    def _call(self, kind: Any, name: str, request: Any, answer: str, timeout: float = TIMEOUT_SECONDS) -> Any:
        method = kind(f"/urlfrontier.URLFrontier/{name}", lambda it: it.SerializeToString(), CLASSES[answer].FromString)
        return method(request, timeout=timeout)
