"""The URL and the queue under which the frontier has a request, and so which requests are duplicates."""

import hashlib
import uuid
from collections import Counter

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.request import RequestFingerprinter

from .frontier import Entry

MAX_URL_BYTES = 4000
MAX_QUEUE_LETTERS = 255
# A queue is served by date. So priority 0 has a date long ago, and each higher one is a second earlier.
DATE_OF_PRIORITY_0 = 1_000_000_000
MAX_PRIORITY = 500_000_000


def date_of(request: Request) -> int:
    return DATE_OF_PRIORITY_0 - max(-MAX_PRIORITY, min(int(request.priority), MAX_PRIORITY))


def queue_of(request: Request) -> str:
    url = urlparse_cached(request)
    return (url.hostname or url.scheme)[:MAX_QUEUE_LETTERS]


def tagged(request: Request, tag: str) -> str:
    """The request's URL, with a parameter that sets it apart from other requests for that."""
    url = request.url.partition("#")[0]
    if len(url) > MAX_URL_BYTES:
        return f"scrapy:{tag}"
    return f"{url}{'&' if '?' in url else '?'}scrapy_request={tag}"


def is_start_request(request: Request) -> bool:
    meta = request.meta
    is_copy = meta.get("depth") or meta.get("retry_times") or meta.get("redirect_times")
    return bool(meta.get("is_start_request")) and not is_copy


class Names:
    def __init__(self, crawler: Crawler) -> None:
        assert crawler.request_fingerprinter
        self._fingerprinter = crawler.request_fingerprinter
        self._start_requests = Counter[str]()

    def url_of(self, request: Request, parent: Entry | None, siblings: Counter[str]) -> str:
        """`parent` has yielded `request`, and `siblings` counts the unfiltered requests that it has yielded before."""
        if request.dont_filter and parent:
            return tagged(request, self._numbered_tag(request, parent.url, siblings))
        if request.dont_filter and is_start_request(request):
            return tagged(request, self._numbered_tag(request, "start", self._start_requests))
        if request.dont_filter:
            return tagged(request, uuid.uuid4().hex)
        if type(self._fingerprinter) is not RequestFingerprinter:
            # The project decides what is the same request, so the URL's spelling must have no say.
            return f"scrapy:{self._fingerprint(request)}"
        if request.method != "GET" or request.body or len(request.url) > MAX_URL_BYTES:
            return tagged(request, self._fingerprint(request))
        return request.url

    def _fingerprint(self, request: Request) -> str:
        return hashlib.sha256(self._fingerprinter.fingerprint(request)).hexdigest()[:32]

    def _numbered_tag(self, request: Request, source: str, earlier: Counter[str]) -> str:
        """A source that runs again, after a kill or in another process, gives the same tags and no new requests."""
        fingerprint = self._fingerprint(request)
        earlier[fingerprint] += 1
        return hashlib.sha256(f"{source} {fingerprint} {earlier[fingerprint]}".encode()).hexdigest()[:32]
