"""Requests as JSON.

A value that JSON lacks is an object with one field, whose name starts with `$`. Reading imports nothing, and makes only
plain values, requests and items.
"""

import base64
import dataclasses
import datetime
import decimal
import inspect
import json
import sys
from collections.abc import Callable
from typing import Any

import attrs
from scrapy import Item, Request, Spider

# The server takes 64 KiB of metadata, which includes the field's name.
MAX_BYTES = (64 << 10) - 64
DEFAULT_REQUEST = Request("data:,")
DEFAULTS = {name: getattr(DEFAULT_REQUEST, name) for name in Request.attributes if name != "url"}

COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
FROM_TEXT: dict[str, Callable[[str], object]] = {
    "bytes": base64.b64decode,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "Decimal": decimal.Decimal,
}


class PayloadError(Exception):
    """A request cannot be stored, or a stored one cannot be read."""


def encode(request: Request, spider: Spider) -> str:
    fields: dict[str, Any] = {}
    for name in request.attributes:
        value = getattr(request, name)
        if name in DEFAULTS and value == DEFAULTS[name]:
            continue
        if name in ("callback", "errback"):
            fields[name] = method_name(value, spider)
        elif name == "headers":
            fields[name] = {
                key.decode("latin-1"): [line.decode("latin-1") for line in lines] for key, lines in value.items()
            }
        else:
            try:
                fields[name] = to_json(value)
            except (PayloadError, RecursionError) as error:
                raise PayloadError(f"in its {name}, {error}") from None
    if type(request) is not Request:
        fields["class"] = class_name(type(request))
    text = json.dumps(fields, separators=(",", ":"))
    if len(text) + text.count('"') + text.count("\\") > MAX_BYTES:
        raise PayloadError("with its body, headers, meta and cb_kwargs it takes more than 64 KiB")
    if type(request) is not Request and vars_of(decode(text, spider)) != vars_of(request):
        raise PayloadError(f"{type(request).__name__} has fields that its `attributes` do not name")
    return text


def decode(text: str, spider: Spider) -> Request:
    try:
        fields = json.loads(text, object_hook=from_json)
        kind = find_class(fields.pop("class")) if "class" in fields else Request
        if not issubclass(kind, Request):
            raise PayloadError(f"{kind.__name__} is not a request")
        for name in fields.keys() & {"callback", "errback"}:
            method = getattr(spider, fields[name], None)
            if not inspect.ismethod(method):
                raise PayloadError(f"the spider has no method {fields[name]}")
            fields[name] = method
        headers = fields.get("headers", {}).items()
        fields["headers"] = {
            key.encode("latin-1"): [line.encode("latin-1") for line in lines] for key, lines in headers
        }
        return kind(**fields)
    except PayloadError:
        raise
    except Exception as error:
        raise PayloadError(repr(error)) from error


def vars_of(request: Request) -> dict[str, Any]:
    """The fields that its class adds to those of `Request`."""
    slots = [name for kind in type(request).__mro__ if kind is not Request for name in vars(kind).get("__slots__", ())]
    # In some releases, the fields of `Request` are in the `__dict__` too.
    added = getattr(request, "__dict__", {}).keys() - getattr(DEFAULT_REQUEST, "__dict__", {}).keys()
    return {name: getattr(request, name, None) for name in [*slots, *added]}


def method_name(method: Any, spider: Spider) -> str:
    name: str = getattr(method, "__name__", "")
    if inspect.ismethod(method) and getattr(spider, name, None) == method:
        return name
    for name, member in inspect.getmembers(spider, inspect.ismethod):
        if member == method:
            return name
    raise PayloadError(f"{method!r} is not a method of the spider")


def class_name(kind: type) -> str:
    name = f"{kind.__module__}:{kind.__qualname__}"
    if find_class(name) is not kind:
        raise PayloadError(f"another class has the name {name}")
    return name


def find_class(name: str) -> type:
    module, _, path = name.partition(":")
    found: object = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if not isinstance(found, type):
        raise PayloadError(f"{name} is not a class at the top of a module that has been imported")
    return found


def field_names(kind: type) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if attrs.has(kind):
        return [field.name for field in attrs.fields(kind)]
    raise PayloadError(f"a value is of the type {kind.__name__}, and not plain data or an item")


def to_json(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        return value
    if kind is list:
        return [to_json(element) for element in value]
    if kind is dict and all(type(key) is str and not key.startswith("$") for key in value):
        return {key: to_json(element) for key, element in value.items()}
    if kind is dict:
        return {"$dict": [[to_json(key), to_json(element)] for key, element in value.items()]}
    if kind in COLLECTIONS.values():
        return {f"${kind.__name__}": [to_json(element) for element in value]}
    if kind is bytes:
        return {"$bytes": base64.b64encode(value).decode()}
    if kind in (datetime.date, datetime.datetime, decimal.Decimal):
        return {f"${kind.__name__}": str(value)}
    # Link extractors give lxml's own kind of text.
    if isinstance(value, str) and kind.__module__.startswith("lxml"):
        return str(value)
    if isinstance(value, Item):
        fields = dict(value)
    else:
        fields = {name: getattr(value, name) for name in field_names(kind) if hasattr(value, name)}
    return {"$item": [class_name(kind), to_json(fields)]}


def from_json(fields: dict[str, Any]) -> Any:
    tag = next(iter(fields), "")
    if not tag.startswith("$") or len(fields) > 1:
        return fields
    kind, content = tag[1:], fields[tag]
    if kind == "dict":
        return dict(content)
    if kind == "item":
        return make_item(find_class(content[0]), content[1])
    if kind in COLLECTIONS:
        return COLLECTIONS[kind](content)
    return FROM_TEXT[kind](content)


def make_item(kind: type, fields: dict[str, Any]) -> object:
    if issubclass(kind, Item):
        return kind(fields)
    names = field_names(kind)
    # Its constructor is not run, since that could do anything.
    item: object = object.__new__(kind)
    for name in names:
        if name in fields:
            object.__setattr__(item, name, fields[name])
    return item
