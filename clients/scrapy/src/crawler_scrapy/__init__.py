"""Keeps a spider's requests in `crawler serve`. It takes two settings:

SCHEDULER = "crawler_scrapy.Scheduler"
CRAWLER_FRONTIER = "127.0.0.1:7071"
"""

import scrapy

if scrapy.version_info < (2, 14):
    raise ImportError(
        f"crawler_scrapy needs Scrapy 2.14 to 2.19, and this is {scrapy.__version__}; "
        "run `pip install 'scrapy>=2.14,<2.20'`"
    )

from .scheduler import Scheduler

__all__ = ["Scheduler"]
