"""What a user of Scrapy would write to get a site as Markdown. `peers.py text` runs it."""

from collections.abc import Iterator
from typing import Any

import scrapy
import trafilatura
from scrapy.http import HtmlResponse, Response
from scrapy.linkextractors import LinkExtractor


class TextSpider(scrapy.Spider):
    name = "text"

    def __init__(self, url: str) -> None:
        super().__init__()
        self.start_urls = [url]
        self.links = LinkExtractor(allow_domains=[url.split("/")[2]])

    def parse(self, response: Response) -> Iterator[Any]:
        if isinstance(response, HtmlResponse):
            text = trafilatura.extract(response.text, url=response.url, output_format="markdown", include_links=True)
            yield {"url": response.url, "text": text}
            yield from response.follow_all(self.links.extract_links(response))
