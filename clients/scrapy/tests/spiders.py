"""Ordinary spiders, which know nothing of the scheduler. Run one as `spiders.py NAME SETTINGS URL...`."""

import asyncio
import dataclasses
import datetime
import json
import sys

import scrapy
from scrapy.core.downloader import Downloader
from scrapy.crawler import CrawlerProcess
from scrapy.downloadermiddlewares import cookies
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider


def note(*words):
    with open("notes.txt", "a") as notes:
        print(*words, file=notes)


class Links(CrawlSpider):
    name = "links"
    rules = (Rule(LinkExtractor(), callback="parse_page", follow=True),)

    def parse_page(self, response):
        yield {"url": response.url}


class Sitemap(SitemapSpider):
    name = "sitemap"

    def __init__(self, start_urls):
        self.sitemap_urls = start_urls
        super().__init__()

    def parse(self, response):
        yield {"url": response.url, "text": 'long enough to be torn,\n"quoted"' * 400}


class Login(scrapy.Spider):
    name = "login"

    def parse(self, response):
        fields = {"token": response.css("input::attr(value)").get(), "password": "secret"}
        yield scrapy.FormRequest(response.urljoin("/login"), self.parse_private, formdata=fields)

    def parse_private(self, response):
        yield {"url": response.url, "text": response.css("h1::text").get()}
        yield from response.follow_all(css="a", callback=self.parse_private)


class LoginAndList(Login):
    """It logs in with a callback that cannot be stored, and then asks for a long list."""

    async def start(self):
        yield scrapy.Request(self.start_urls[0], lambda response: self.parse(response))

    def parse_private(self, response):
        for number in range(1, 101):
            yield response.follow(f"/private/{number}", self.parse_listed, dont_filter=True)

    def parse_listed(self, response):
        yield {"url": response.url, "text": response.css("h1::text").get()}


class LoginFirst(Login):
    """Its start requests wait for the login, whose page it finds twice."""

    async def start(self):
        self.logged_in = asyncio.Event()
        yield scrapy.Request(self.start_urls[0].replace("/login", "/home"), self.parse_home)
        await self.logged_in.wait()

    def parse_home(self, response):
        yield from response.follow_all(["/login", "/login"])

    def parse_private(self, response):
        self.logged_in.set()
        yield from super().parse_private(response)


class Idle(scrapy.Spider):
    name = "idle"

    async def start(self):
        self.numbers = list(range(20))
        self.crawler.signals.connect(self.add_one, scrapy.signals.spider_idle)
        yield scrapy.Request(self.start_urls[0])

    def add_one(self):
        if self.numbers:
            self.crawler.engine.crawl(scrapy.Request(f"{self.start_urls[0]}/{self.numbers.pop()}"))

    def parse(self, response):
        yield {"url": response.url}


class SlowPipeline:
    """As in Scrapy's manual, it writes to a file that it never flushes."""

    def open_spider(self):
        self.file = open("pipeline.jsonl", "a")  # noqa: SIM115

    async def process_item(self, item):
        await asyncio.sleep(0.05)
        self.file.write(json.dumps(item["url"]) + "\n")
        return {**item, "passed": True}

    def close_spider(self):
        self.file.close()


class DownloaderWithoutSlots(Downloader):
    def __init__(self, crawler):
        super().__init__(crawler)
        del self.slots

    def close(self):
        pass


class Listed(scrapy.Spider):
    name = "listed"

    def parse(self, response):
        yield {"url": response.url}


class Product(scrapy.Item):
    name = scrapy.Field()


@dataclasses.dataclass
class Offer:
    product: Product
    since: datetime.date


VALUES = {"offer": Offer(Product(name="é"), datetime.date(2020, 1, 2)), "pair": (b"\xff", {1: {2}, "$a": None})}


class Features(scrapy.Spider):
    name = "features"

    def parse(self, response):
        # Twice of each kind, so that all of them go through the frontier.
        yield response.follow("/values?again", self.check_values, cb_kwargs=VALUES, meta={"mine": (1, 2.5)})
        yield response.follow("/values", self.check_values, cb_kwargs=VALUES, meta={"mine": (1, 2.5)})
        for body in ("a=1", "a=2", "a=1"):
            yield response.follow("/post", self.show, method="POST", body=body)
        yield scrapy.http.JsonRequest(response.urljoin("/json"), self.show, data={"a": 1})
        for _ in range(2):
            yield response.follow("/again", self.show, dont_filter=True)
            yield response.follow("/once", self.show)
        yield scrapy.FormRequest(response.urljoin("/form"), self.show, formdata={"b": "é"})
        for spelling in ("/clean?utm_source=feed", "/banned?gclid=1", "/banned", "/tracked", "/tracked?gclid=1"):
            yield response.follow(spelling, self.show)
        yield response.follow("/flaky", self.show)
        yield response.follow("/missing", self.show, errback=self.show_failure)
        for path in ("/lambda", "/lambda?again"):
            yield response.follow(path, lambda response: self.show(response))
        yield scrapy.Request("data:,inline", self.show)

    def check_values(self, response, **values):
        note("values", values == VALUES, response.meta["mine"])

    def show(self, response):
        note(response.request.method, response.text)

    def show_failure(self, failure):
        note("failed", failure.value.response.status)


class Priorities(scrapy.Spider):
    name = "priorities"

    def parse(self, response):
        for priority in (0, -5, 7, 3, -1, 1, 2, 4):
            yield response.follow(f"/priority/{priority}", self.parse_first, priority=priority)

    def parse_first(self, response):
        if response.request.priority == 7:
            yield response.follow("/priority/100", self.parse_first, priority=100)


class Chain(scrapy.Spider):
    name = "chain"

    async def parse(self, response, number=0):
        if number < 9:
            yield response.follow(f"/chain/{number + 1}", cb_kwargs={"number": number + 1}, dont_filter=True)
        await asyncio.sleep(1 if number > 5 else 0)


class WaitingRequest(scrapy.Request):
    def __init__(self, *arguments, wait=None, **fields):
        super().__init__(*arguments, **fields)
        self.wait = wait


class Unstorable(scrapy.Spider):
    name = "unstorable"

    def parse(self, response):
        for number in range(30):
            yield WaitingRequest(response.urljoin(f"/{number}"), callback=self.show, wait=number)

    def show(self, response):
        note(response.request.wait)


if __name__ == "__main__":
    # Scrapy would download the public suffix list at the first cookie.
    cookies._split_domain.suffix_list_urls = ()
    name, settings, *urls = sys.argv[1:]
    process = CrawlerProcess({"TELNETCONSOLE_ENABLED": False, "HTTPPROXY_ENABLED": False, **json.loads(settings)})
    process.crawl(globals()[name], start_urls=urls)
    process.start()
