"""What a command itself sets, so that a run keeps its other settings when asrkit's defaults change."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asrkit.config.compose import GROUPS, read_arguments
from asrkit.config.overrides import put
from asrkit.config.recipe import group_values, option, options, pop_defaults, read_recipe
from asrkit.config.schema import Config
from asrkit.config.typed import typed
from asrkit.training.identity import BUDGET, BY_CONTENT, HARMLESS, Identity, Request, differences, flat
from asrkit.training.monitor import say

ABSENT = object()


def _settings(pairs: Iterable[tuple[str, Any]], home: Path, encoding: str | None) -> Iterator[str]:
    """`GROUP=NAME` for each shipped file, and the dotted key of each value, also in the user's recipes."""
    for key, value in pairs:
        if key == "recipe" and value not in options(key):
            recipe = read_recipe(path := home / option(key, value), encoding)
            defaults = pop_defaults(recipe, path)
            yield from _settings([*defaults, *recipe.items()], path.parent, encoding)
        elif key in ("recipe", *GROUPS) and isinstance(value, str):
            yield f"{key}={value}"
        elif isinstance(value, dict) and value:
            yield from _settings(((f"{key}.{name}", one) for name, one in value.items()), home, encoding)
        else:
            yield from BUDGET if key in BUDGET else [key]  # A budget replaces the others.


def request(arguments: Sequence[str], encoding: str | None) -> Request:
    """Of arguments that `compose` has accepted."""
    choices, settings = read_arguments(arguments)
    chosen = sorted(choices.items(), key=lambda pair: (pair[0] != "recipe", pair[0]))
    found = list(_settings([*chosen, *settings], Path(), encoding))
    presets = [one for one in found if one.partition("=")[0] in ("recipe", *GROUPS) and "=" in one]
    return Request(presets, sorted(set(found) - set(presets)))


def _merged(key: str, old: Any, new: Any, own: set[str]) -> Any:
    """`new` where the user has a say, and `old` elsewhere."""
    if key in own or key.partition(".")[0] in own:
        return new
    if not any(one.startswith(f"{key}.") for one in own):
        return old
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    parts = {
        one: _merged(f"{key}.{one}", old.get(one, ABSENT), new.get(one, ABSENT), own) for one in old | new
    }
    return {name: value for name, value in parts.items() if value is not ABSENT}


def _own_keys(asked: Request, first: Request | None) -> set[str]:
    """A key that only the first command set counts too: dropping it asks for another run."""
    if first:
        return {*asked.keys, *first.keys}
    # An early run did not record its command, so a group that is named now must match what it stored.
    own = set(asked.keys)
    for group, _, name in (one.partition("=") for one in asked.presets):
        if group in GROUPS:
            values = group != "objective" and group_values(group, name)
            own |= {f"{group}.{key}" for key in values} if values else {group}
    return own


def inherit(config: Config, asked: Request, stored: Identity) -> Config:
    """The config with the run's own value for each key that the user leaves to asrkit."""
    if stored.request and stored.request.presets != asked.presets:
        return config
    own, values = _own_keys(asked, stored.request) | {*HARMLESS, *BY_CONTENT}, asdict(config)
    notes: list[str] = []
    for key, new in flat(values).items():
        if json.dumps(kept := _merged(key, stored.config[key], new, own)) != json.dumps(new):  # order too
            put(values, key, None)  # Or dictionaries would be merged.
            put(values, key, kept)
            notes += differences(key, kept, new)
    if notes and os.environ.get("RANK", "0") == "0":
        say(f"Keeping the run's own values, where the defaults differ: {'; '.join(notes)}.")
    return typed(Config, values)
