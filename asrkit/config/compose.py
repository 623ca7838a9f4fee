"""Groups, a recipe and overrides into one checked `Config`."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import yaml
from hydra import compose as hydra_compose
from hydra import initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from asrkit.config.overrides import PATH_LISTS, PATHS, assign, split, unquoted
from asrkit.config.schema import OWN_LM, Config
from asrkit.config.typed import escaped, suggest, typed
from asrkit.errors import UserError
from asrkit.files import read_text

GROUPS = ("model", "objective", "optim", "augment")
BUDGETS = ("epochs", "steps", "minutes")

# A wheel holds both folders inside the package; a checkout holds them beside it.
_PACKAGE = Path(__file__).resolve().parents[1]
_HOME = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent
CONF, RECIPES = _HOME / "conf", _HOME / "recipes"


def _option(group: str, name: str) -> Path:
    folder = RECIPES if group == "recipe" else CONF / group
    if group == "recipe" and name.lower().endswith((".yaml", ".yml")):
        return Path(name).expanduser()
    known = sorted(path.stem for path in folder.glob("*.yaml"))
    if name not in known:
        raise UserError(f"{group}={name}: not found; {suggest(name, known)}")
    return folder / f"{name}.yaml"


def _read_yaml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        if isinstance(yaml.safe_load(text) or {}, dict):
            return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.create(text)))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}:{line}: not valid YAML ({error.problem}); indent with spaces") from None
    except (yaml.YAMLError, OmegaConfBaseException, RecursionError) as error:
        raise UserError(f"{path}: {str(error).splitlines()[0]}; mend or remove it") from None
    raise UserError(f"{path}: a recipe is a set of `key: value` lines")


def group_values(group: str, name: str) -> dict[str, Any]:
    return _read_yaml(_option(group, name))


def _place_paths(recipe: dict[str, Any], folder: Path) -> None:
    """A relative path in a recipe names the file beside the recipe, if there is one."""

    def beside(path: Any, suffix: str = "") -> Any:
        found = isinstance(path, str) and path and os.path.exists(folder / path)
        return escaped(str(folder / path)) + suffix if found else f"{path}{suffix}" if suffix else path

    for key in (*PATHS[1:], *PATH_LISTS):  # Not run_dir, which may not exist yet.
        *parents, name = key.split(".")
        section = recipe.get(parents[0]) if parents else recipe
        if isinstance(section, dict) and name in section and (key, section[name]) != ("decode.lm", OWN_LM):
            value = section[name]
            paths = value if isinstance(value, list) else [] if value is None else [value]
            section[name] = [beside(path) for path in paths] if key in PATH_LISTS else beside(value)
    terms = recipe.get("objective")
    for term in terms.values() if isinstance(terms, dict) else ():
        if isinstance(term, dict) and ":" in str(term.get("type")):
            file, _, name = str(term["type"]).rpartition(":")
            term["type"] = beside(file, f":{name}")


def _store(path: Path, name: str, depth: int = 0) -> dict[str, Any]:
    """Hand a recipe, and the recipes that it builds on, to Hydra. Returns the budget that it sets last."""
    recipe = _read_yaml(path)
    _place_paths(recipe, path.parent)
    defaults = recipe.get("defaults") or []
    if not isinstance(defaults, list) or depth > 20:
        raise UserError(f"{path}: `defaults` must be a list of recipes and groups, with no cycle")
    bases: list[Any] = []
    groups: dict[str, Any] = {}
    budget: dict[str, Any] = {}
    for entry in defaults:
        if isinstance(entry, dict):
            groups |= {str(key).removeprefix("override").strip(" /"): value for key, value in entry.items()}
        elif entry != "_self_":
            base = _option("recipe", str(entry))
            bases.append(f"{name}_{len(bases)}")
            budget = _store(path.parent / base, bases[-1], depth + 1) or budget
    groups |= {group: recipe.pop(group) for group in GROUPS if isinstance(recipe.get(group), str)}
    for group, option in groups.items():
        if group not in GROUPS:
            raise UserError(f"{path}: no group {group}; {suggest(group, GROUPS)}")
        _option(group, str(option))
    recipe = {
        key: value for key, value in recipe.items() if value is not None or key in PATHS
    }  # bare `train:`
    recipe["defaults"] = [*bases, "_self_", *({f"override /{group}": one} for group, one in groups.items())]
    ConfigStore.instance().store(group="recipe", name=name, node=recipe, package="_global_")
    train = recipe.get("train")
    return {key: train[key] for key in BUDGETS if isinstance(train, dict) and key in train} or budget


def _merged(choices: dict[str, str]) -> dict[str, Any]:
    budget = {}
    for group, name in choices.items():
        path = _option(group, name)
        if group == "recipe":
            budget = _store(path, "chosen")
    selected = [f"{group}={'chosen' if group == 'recipe' else name}" for group, name in choices.items()]
    outer, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None  # The caller may use Hydra too.
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            values = cast(dict[str, Any], OmegaConf.to_container(hydra_compose("config", selected)))
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(f"{choices.get('recipe')}: {' '.join(str(error).split())[:300]}") from None
    finally:
        GlobalHydra.instance().hydra = outer
    if budget:
        values["train"] |= dict.fromkeys(BUDGETS) | budget
    return values


def compose(arguments: Sequence[str]) -> Config:
    pairs = [split(argument) for argument in arguments]
    choices = {key: unquoted(text) for key, text in pairs if key in ("recipe", *GROUPS) and text[:1] != "{"}
    values = _merged(choices)
    pairs = [(key, text) for key, text in pairs if key not in choices]
    if any(key.removeprefix("train.") in BUDGETS and text != "null" for key, text in pairs):
        pairs = [(f"train.{budget}", "null") for budget in BUDGETS] + pairs
    for key, text in pairs:
        assign(values, key, text)
    return typed(Config, values, interpolate=True)


def to_yaml(config: Config) -> str:
    """The config as a recipe that gives the same config."""
    values = {"defaults": [{"override /objective": "none"}], **escaped(asdict(config))}
    return OmegaConf.to_yaml(values)
