"""The name under which the frontier has a request, and so which requests are duplicates.

They are those that Scrapy's own filter finds. The server's key rules have no say, since they would drop requests that
the spider expects to get.
"""

import functools
import hashlib
import logging
import uuid
from collections import Counter

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter, RFPDupeFilter
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.request import RequestFingerprinter
from w3lib.url import canonicalize_url

from .frontier import Name

logger = logging.getLogger(__name__)

MAX_URL_BYTES = 4000
MAX_QUEUE_BYTES = 255
# A queue is served by date. So priority 0 has a date long ago, and each higher one is a second earlier.
DATE_OF_PRIORITY_0 = 1_000_000_000
MAX_PRIORITY = 500_000_000

canonical = functools.lru_cache(maxsize=4096)(canonicalize_url)


def date_of(request: Request) -> int:
    return DATE_OF_PRIORITY_0 - max(-MAX_PRIORITY, min(int(request.priority), MAX_PRIORITY))


def queue_of(request: Request) -> str:
    url = urlparse_cached(request)
    return (url.hostname or url.scheme).encode()[:MAX_QUEUE_BYTES].decode(errors="ignore")


def tagged(request: Request, tag: str) -> str:
    """The request's URL, with a parameter that sets it apart from other requests for that."""
    url = request.url.partition("#")[0]
    if len(url.encode()) > MAX_URL_BYTES:
        return f"scrapy:{tag}"
    return f"{url}{'&' if '?' in url else '?'}scrapy_request={tag}"


class Source:
    """What yields requests. One that runs again, after a kill or in another process, has the same `label`."""

    def __init__(self, label: str) -> None:
        self.label = label
        self._unfiltered = Counter[str]()

    def next_tag(self, fingerprint: str) -> str:
        """For an unfiltered request. When the source runs again it gets the same tags, and so makes no new requests."""
        self._unfiltered[fingerprint] += 1
        return hashlib.sha256(f"{self.label} {fingerprint} {self._unfiltered[fingerprint]}".encode()).hexdigest()[:32]


class Names:
    def __init__(self, crawler: Crawler) -> None:
        assert crawler.request_fingerprinter
        self._fingerprinter = crawler.request_fingerprinter
        dupefilter = crawler.settings["DUPEFILTER_CLASS"]
        self._filters = dupefilter not in (BaseDupeFilter, "scrapy.dupefilters.BaseDupeFilter")
        if self._filters and dupefilter not in (RFPDupeFilter, "scrapy.dupefilters.RFPDupeFilter"):
            logger.warning(
                "DUPEFILTER_CLASS has no effect; set REQUEST_FINGERPRINTER_CLASS to tell what is a duplicate"
            )

    def name_of(self, request: Request, source: Source | None) -> Name:
        return Name(queue_of(request), self._url_of(request, source))

    def _url_of(self, request: Request, source: Source | None) -> str:
        if request.dont_filter or not self._filters:
            return tagged(request, source.next_tag(self._fingerprint(request)) if source else uuid.uuid4().hex)
        if type(self._fingerprinter) is not RequestFingerprinter:
            # The project decides what is the same request, so the URL's spelling must have no say.
            return f"scrapy:{self._fingerprint(request)}"
        if request.method == "GET" and not request.body and not request.meta.get("verbatim_url"):
            url = canonical(request.url)
            if len(url) <= MAX_URL_BYTES:
                return url
        return tagged(request, self._fingerprint(request))

    def _fingerprint(self, request: Request) -> str:
        return hashlib.sha256(self._fingerprinter.fingerprint(request)).hexdigest()[:32]
