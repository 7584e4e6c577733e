"""Ordinary spiders, which know nothing of the scheduler. Run one as `spiders.py NAME URL SETTINGS`."""

import asyncio
import dataclasses
import datetime
import json
import sys

import scrapy
from scrapy.crawler import CrawlerProcess
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule


def note(*words):
    with open("notes.txt", "a") as notes:
        print(*words, file=notes)


class Links(CrawlSpider):
    name = "links"
    rules = (Rule(LinkExtractor(), callback="parse_page", follow=True),)

    def parse_page(self, response):
        note(response.url)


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
        yield response.follow("/values", self.check_values, cb_kwargs=VALUES, meta={"mine": (1, 2.5)})
        for body in ("a=1", "a=2", "a=1"):
            yield response.follow("/post", self.show, method="POST", body=body)
        yield scrapy.http.JsonRequest(response.urljoin("/json"), self.show, data={"a": 1})
        for _ in range(2):
            yield response.follow("/again", self.show, dont_filter=True)
            yield response.follow("/once", self.show)
        yield response.follow("/clean?utm_source=feed", self.show)
        yield response.follow("/flaky", self.show)
        yield response.follow("/missing", errback=self.show_failure)
        yield response.follow("/lambda", lambda response: self.show(response))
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
        if number < 5:
            yield response.follow(f"/chain/{number + 1}", cb_kwargs={"number": number + 1}, dont_filter=True)
        await asyncio.sleep(1)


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
    name, url, settings = sys.argv[1:]
    process = CrawlerProcess({"TELNETCONSOLE_ENABLED": False, "HTTPPROXY_ENABLED": False, **json.loads(settings)})
    process.crawl(globals()[name], start_urls=[url])
    process.start()
