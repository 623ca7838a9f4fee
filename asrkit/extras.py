"""Optional libraries, imported where a feature first needs them."""

from importlib import import_module
from typing import Any

from asrkit.errors import UserError


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that says which of the package's extras brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        remedy = f'in asrkit\'s source folder, run: pip install ".[{extra}]"'
        raise UserError(f"{purpose} needs {module} ({error}); {remedy}") from None
