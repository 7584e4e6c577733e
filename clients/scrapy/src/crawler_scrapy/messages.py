"""The part of the URL Frontier schema that the scheduler uses.

It is not generated code, so it works with any release of protobuf, and beside other copies of the schema.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Field = descriptor_pb2.FieldDescriptorProto

PLAIN_TYPES = {
    "bool": Field.TYPE_BOOL,
    "string": Field.TYPE_STRING,
    "uint32": Field.TYPE_UINT32,
    "uint64": Field.TYPE_UINT64,
}

# Each field's number, type and name. On the wire, a map is a list of entries, and an enum is a number.
SCHEMA = {
    "Empty": [],
    "StringList": [(1, "repeated string", "values")],
    "MetadataEntry": [(1, "string", "key"), (2, "StringList", "value")],
    "URLInfo": [
        (1, "string", "url"),
        (2, "string", "key"),
        (3, "repeated MetadataEntry", "metadata"),
        (4, "string", "crawlID"),
        (100, "uint64", "first_date"),
        (101, "bool", "exact"),
    ],
    "DiscoveredURLItem": [(1, "URLInfo", "info")],
    "KnownURLItem": [(1, "URLInfo", "info"), (2, "uint64", "refetchable_from_date")],
    "URLItem": [(1, "DiscoveredURLItem", "discovered"), (2, "KnownURLItem", "known")],
    "LimitEntry": [(1, "string", "key"), (2, "uint32", "value")],
    "GetParams": [
        (4, "uint32", "delay_requestable"),
        (6, "string", "crawlID"),
        (100, "uint32", "max_urls"),
        (101, "repeated LimitEntry", "max_urls_by_key"),
    ],
    "ExchangeRequest": [(1, "repeated URLItem", "items"), (2, "GetParams", "get")],
    "ExchangeAnswer": [(1, "repeated uint32", "statuses"), (2, "repeated URLInfo", "leased")],
    "URLStatusRequest": [(1, "string", "url"), (2, "string", "key"), (3, "string", "crawlID")],
    "QueueWithinCrawlParams": [(2, "string", "crawlID")],
    "QueueDelayParams": [(2, "uint32", "delay_requestable"), (3, "string", "crawlID")],
    "Stats": [(1, "uint64", "size")],
}


def build_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="urlfrontier.proto", syntax="proto3")
    for message_name, fields in SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, kind, name in fields:
            label = Field.LABEL_REPEATED if kind.startswith("repeated ") else Field.LABEL_OPTIONAL
            type_name = kind.removeprefix("repeated ")
            if type_name in PLAIN_TYPES:
                message.field.add(name=name, number=number, label=label, type=PLAIN_TYPES[type_name])
            else:
                message.field.add(name=name, number=number, label=label, type=Field.TYPE_MESSAGE, type_name=type_name)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


CLASSES = build_classes()
