"""Protobuf messages declared at run time, so that no generated code pins protobuf's version."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Proto = Any
"""An instance of a declared class, which a type checker cannot see into."""


def declare(title: str, messages: Mapping[str, str]) -> dict[str, Any]:
    """Make message classes, by name, from fields such as `1 int32 id, 2 Sensor[] sensors`."""
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=f"{title}.proto", syntax="proto3")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for number, declared, name in map(str.split, fields.split(", ")):
            kind = declared.removesuffix("[]")
            field = message.field.add(name=name, number=int(number))
            field.label = field.LABEL_OPTIONAL if kind == declared else field.LABEL_REPEATED
            if kind in messages:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
