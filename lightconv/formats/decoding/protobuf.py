"""The pieces of protobuf's wire format, and a reader for a message's first few fields."""

from __future__ import annotations

from dataclasses import dataclass

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
MAX_VARINT = 10


def varint(data: bytes, at: int) -> tuple[int, int]:
    """The number at `at`, and the position after it. IndexError if it does not end in time."""
    value = data[at]
    if value < 0x80:
        return value, at + 1
    value &= 0x7F
    for index in range(1, MAX_VARINT):
        byte = data[at + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise IndexError


@dataclass(frozen=True, slots=True)
class LeadingField:
    number: int
    value: int | bytes


def leading_fields(start: bytes, most: int = 2) -> list[LeadingField]:
    """Up to `most` fields from the `start` of a message; the last one's bytes may be cut short.

    The list ends early at anything that is not a varint or a delimited field.
    """
    fields: list[LeadingField] = []
    at = 0
    while len(fields) < most:
        try:
            tag, at = varint(start, at)
            value_or_length, at = varint(start, at)
        except IndexError:
            break
        number, wire_type = divmod(tag, 8)
        if wire_type == VARINT:
            fields.append(LeadingField(number, value_or_length))
        elif wire_type == DELIMITED:
            fields.append(LeadingField(number, start[at : at + value_or_length]))
            at += value_or_length
        else:
            break
    return fields
