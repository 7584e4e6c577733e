"""Keeps a spider's requests in `crawler serve`. It takes two settings:

SCHEDULER = "crawler_scrapy.Scheduler"
CRAWLER_FRONTIER = "127.0.0.1:7071"
"""

from .scheduler import Scheduler

__all__ = ["Scheduler"]
