"""Ways to damage a file: as bytes, as a protobuf message, as text and as JSON."""

import json
import math
import re
from collections.abc import Iterator
from random import Random
from typing import Any

from irtool.translator.files.schema import ProgramDesc

_INTEGERS = (0, 1, 2, 3, 7, -1, -2, -9, 64, 1000, 2**20, 2**31 - 1, -(2**31))
_LONGS = (*_INTEGERS, 2**40, 2**63 - 1, -(2**63))
_FLOATS = (0.0, -1.0, 0.5, 1e-30, 1e30, math.inf, -math.inf, math.nan)
_NAMES = ("", "../x", "/", "\0", "名", "@EMPTY@", "x@GRAD", "nan", "1e999", "a" * 300)
_WORDS = [*map(str, (*_LONGS, *_FLOATS)), *map(json.dumps, _NAMES), "9" * 5000, "(" * 2000, '"\\ud800"']
_WORDS += "[] [[]] none true f16 bool s0 v0 n %0 ( ) { } , : = # ² region".split()
_TOKEN = re.compile(r'"[^"\n]*"|%[\w.@/]+|\[[^\[\]\n]*\]|[\w.]+|\S')
_SMALL_TOKEN = re.compile(r"-?[\w.]+")


def of_bytes(data: bytes, random: Random) -> bytes:
    """Headers lie at the start of most formats and at the end of a zip file, so those get more than their share."""
    near = min(len(data), 200)
    start = random.randint(*random.choice([(0, len(data)), (0, len(data)), (0, near), (len(data) - near, len(data))]))
    source, length = random.randint(0, len(data)), random.choice([1, 1, 1, 2, 4, 8, 50])
    number = random.choice(_LONGS).to_bytes(8, "little", signed=True)
    patch = random.choice([random.randbytes(length), number[:length], data[source : source + length]])
    end = start + random.choice([len(patch)] * 5 + [0, len(patch) + length, len(data)])
    return data[:start] + patch + data[end:]


def of_protobuf(data: bytes, random: Random) -> bytes:
    """The wire format stays sound, so that the damage reaches the translator."""
    program = ProgramDesc.FromString(data)
    parts = [part for block in program.blocks for part in (block, *block.vars, *block.ops, *block.ops, *block.ops)]
    if not parts or not (fields := list(_fields(random.choice(parts)))):
        return data
    message, field = random.choice(fields)
    fields += _fields(random.choice(parts))  # where a name may be taken from
    if not isinstance(old := getattr(message, field.name), bytes | int | float) and hasattr(old, "extend"):
        place, action = random.randrange(len(old)), random.randrange(4)
        if action == 0:
            del old[place : place + random.choice([1, len(old)])]
        elif action == 1 or field.message_type:
            old.extend([old[place]] * random.choice([1, 1, 40]))
        else:
            old[place] = _value(field, old[place], fields, random)
    elif field.message_type or random.random() < 0.1:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, _value(field, old, fields, random))
    return bytes(program.SerializeToString())


def _fields(message: Any) -> Iterator[tuple[Any, Any]]:
    for field, value in message.ListFields():
        yield message, field
        for inner in (value if hasattr(value, "extend") else [value]) if field.message_type else ():
            yield from _fields(inner)


def _value(field: Any, old: Any, fields: list[tuple[Any, Any]], random: Random) -> Any:
    if isinstance(old, bytes):
        other = getattr(random.choice([message for message, each in fields if each is field]), field.name)
        other = other if isinstance(other, bytes) else random.choice(other)
        return random.choice([other, other, other, b"\xff", random.choice(_NAMES).encode()])
    if isinstance(old, bool | float):
        return not old if isinstance(old, bool) else random.choice(_FLOATS)
    return random.choice(random.choice([range(-2, 25), _LONGS if field.type == field.TYPE_INT64 else _INTEGERS]))


def of_text(data: bytes, random: Random) -> bytes:
    text = data.decode()
    if random.random() < 0.15:
        lines = text.splitlines(keepends=True)
        place = random.randrange(len(lines))
        lines[place : place + random.randrange(2)] = random.sample(lines, random.randrange(2))
        return "".join(lines).encode() or data
    tokens = list(random.choice([_TOKEN, _SMALL_TOKEN]).finditer(text))
    if not tokens:
        return data
    old, new = random.choice(tokens), random.choice([random.choice(tokens).group(), random.choice(_WORDS)])
    return f"{text[: old.start()]}{new}{text[old.end() :]}".encode()


def of_json(data: bytes, random: Random) -> bytes:
    document = json.loads(data)
    if not (places := list(_places(document))):
        return data
    (holder, key), (other, other_key) = random.choice(places), random.choice(places)
    if random.random() < 0.2:
        del holder[key]
    else:
        kinds: list[Any] = [_LONGS, _LONGS, _FLOATS, _NAMES, (None, True, [], {}), [other[other_key]]]
        holder[key] = json.loads(json.dumps(random.choice(random.choice(kinds))))
    return json.dumps(document).encode()


def _places(node: Any) -> Iterator[tuple[Any, Any]]:
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from _places(node[key])
