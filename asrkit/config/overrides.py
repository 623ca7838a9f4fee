"""`key=value` arguments: Hydra's grammar for values, but paths exactly as typed."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from hashlib import sha256
from itertools import islice, product
from pathlib import Path
from typing import Any, TypeVar

from asrkit.config.typed import escaped, typed
from asrkit.errors import UserError

T = TypeVar("T")

PATHS = ("run_dir", "init", "data.root", "augment.noise", "augment.reverb", "decode.lm", "decode.hotwords")
PATH_LISTS = ("data.train", "data.dev", "data.test", "lm.text")
_LITERAL = re.compile(r"recipe|data\.download|objective\.[^.]+\.type")
_SETTING = re.compile(r"\+*[A-Za-z_][\w.]*=")
# A quoted string, or else a bare word that Hydra cannot read: one that is not ASCII, or a <tag>.
_UNQUOTED = re.compile(r"""("[^"]*"|'[^']*')|[^\s,:\[\]{}]*[^\x00-;=-~][^\s,:\[\]{}]*""")
MAX_SWEEP = 1000
MAX_NAME = 100  # bytes


def _spelled(value: object, nested: bool = False) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_spelled(item, True)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(_spelled(item, True) for item in value) + "]"
    if nested and isinstance(value, str | os.PathLike):
        return f'"{value}"' if "'" in str(value) else f"'{value}'"
    return "null" if value is None else str(value)


def as_arguments(overrides: str | Sequence[str] | Mapping[str, object]) -> list[str]:
    """The Python API's overrides as they would be typed."""
    if isinstance(overrides, Mapping):
        return [f"{key}={_spelled(value)}" for key, value in overrides.items()]
    return [overrides] if isinstance(overrides, str) else list(overrides)


def paths_and_settings(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Of a command that takes any number of both. A file may be named like a setting."""
    settings = [word for word in words if _SETTING.match(word) and not os.path.exists(word)]
    return [word for word in words if word not in settings], settings


def split(argument: str) -> tuple[str, str]:
    """The key and the value's text. `+` and `++` add nothing: a key is known or it is an error."""
    if argument.startswith("~") and "=" not in argument:
        return argument[1:], "null"
    key, equals, text = argument.partition("=")
    if not (equals and key.strip("+")):
        raise UserError(f"{argument}: expected key=value")
    return key.lstrip("+"), text


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _hydra(key: str, text: str) -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        return OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        raise UserError(
            f"{key}={text}: cannot read the value; write a number, a word, [a,b] or {{a:1}}"
        ) from None


def _is_literal(key: str) -> bool:
    return key in PATHS + PATH_LISTS or bool(_LITERAL.fullmatch(key))


def _value(key: str, text: str) -> Any:
    if key in PATH_LISTS:
        listed = text.startswith("[") and text.endswith("]") and not os.path.exists(text)
        items = re.findall(r"""\s*("[^"]*"|'[^']*'|[^,]+)""", text[1:-1]) if listed else [text]
        return [] if text in ("null", "") else escaped([unquoted(item) for item in items])
    if _is_literal(key):
        return None if text in ("null", "") else escaped(unquoted(text))
    # Hydra reads only ASCII. Other words wait under ASCII names, since it allows no quotes around keys.
    words: dict[str, str] = {}

    def shelve(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        words[name := f"word_{len(words)}_"] = match[0]
        return name

    override = _hydra(key, _UNQUOTED.sub(shelve, text))
    if override.is_sweep_override():
        raise UserError(
            f"{key}={text}: several values; write a list as [{text}], or sweep with asrkit train -m"
        )
    plain = json.dumps(override.value())
    for name, word in words.items():
        plain = plain.replace(name, json.dumps(word)[1:-1])
    return json.loads(plain)


def parse_value(key: str, text: str) -> list[tuple[str, Any]]:
    """One override as (key, value) settings: `train={epochs:3}` sets `train.epochs`."""
    if key.startswith("hydra."):
        raise UserError(f"{key}: Hydra's own keys have no effect; name the run's folder with run_dir=")
    value = _value(key, text)
    if isinstance(value, dict) and value and "." not in key:
        return [(f"{key}.{name}", item) for name, item in value.items()]
    return [(key, value)]


def put(values: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key in nested dictionaries. A dictionary is merged into the one that is there."""
    *parents, name = key.split(".")
    for parent in parents:
        if not isinstance(values.get(parent), dict):
            values[parent] = {}
        values = values[parent]
    both = isinstance(value, dict) and value and isinstance(values.get(name), dict)
    values[name] = values[name] | value if both else value


def parse(schema: type[T], arguments: list[str], defaults: dict[str, Any] | None = None) -> T:
    """A schema with overrides applied, for commands that need no recipe."""
    values = defaults or {}
    for argument in arguments:
        for key, value in parse_value(*split(argument)):
            put(values, key, value)
    return typed(schema, values, interpolate=True) if values else schema()


def sweep(arguments: list[str]) -> list[list[str]]:
    """Every combination of the values separated by commas, or given as `range(...)` or `choice(...)`."""
    axes, jobs = [], 1
    for argument in arguments:
        key, text = split(argument)
        choices = [text]
        if key == "recipe" and not os.path.exists(text):
            choices = text.split(",")
        elif not _is_literal(key) and text.isascii() and (override := _hydra(key, text)).is_sweep_override():
            try:
                choices = list(islice(override.sweep_string_iterator(), MAX_SWEEP + 1))
            except Exception:  # Hydra raises several kinds, for globs, intervals and empty steps.
                raise UserError(
                    f"{argument}: sweep over a list of values, such as a,b or range(1,4)"
                ) from None
        if (jobs := jobs * len(choices)) > MAX_SWEEP:
            raise UserError(f"{argument}: a sweep may have {MAX_SWEEP} runs; give fewer values")
        axes.append([f"{key}={choice}" for choice in choices])
    return [list(job) for job in product(*axes)]


def default_name(arguments: Sequence[str]) -> str:
    """The recipe and the overrides, with a hash of them if they had to be shortened or cleaned."""
    given = dict(map(split, arguments))
    given.pop("run_dir", None)
    recipe = given.pop("recipe", "run")
    exact = "+".join([recipe, *(f"{key}={text}" for key, text in sorted(given.items()))])
    short = "+".join(
        [Path(recipe).stem, *(f"{key}={Path(text).name}" for key, text in sorted(given.items()))]
    )
    name = re.sub(r"[^\w.=+-]+", "_", short).encode()[:MAX_NAME].decode(errors="ignore")
    return name if name == exact else f"{name}-{sha256(exact.encode(errors='replace')).hexdigest()[:6]}"
