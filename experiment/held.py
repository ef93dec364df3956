"""Classes and functions that a script or notebook hands over itself, rather than by name."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from types import CodeType, ModuleType
from typing import Any

HELD = "in_memory"
"""The module that holds what has no name of its own, such as a class made in a function."""
PLAIN = (bool, int, float, complex, str, bytes, type(None))

_held = sys.modules.setdefault(HELD, ModuleType(HELD))


def hold(code: Callable[..., Any]) -> str:
    """A `module:NAME` under which this process finds `code`."""
    module, name = getattr(code, "__module__", ""), getattr(code, "__name__", "part")
    home = sys.modules.get(module)
    importable = module == "__main__" or getattr(home, "__spec__", None)
    if importable and getattr(home, name, None) is code:
        return f"{module}:{name}"
    stem = re.sub(r"\W", "", name) or "part"
    names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    return f"{HELD}:{next(name for name in names if vars(_held).setdefault(name, code) is code)}"


def is_held(reference: str) -> bool:
    """Whether no other process could load it."""
    return reference.rpartition(":")[0] in ("__main__", HELD)


def code_of(code: object) -> bytes:
    """Stands for the source of what has no file: it changes with an edit, and not with a rerun."""
    return ascii(list(_describe(code))).encode()


def _describe(thing: object) -> Iterator[object]:
    if isinstance(thing, PLAIN):
        yield thing
    elif isinstance(thing, tuple):
        for item in thing:
            yield from _describe(item)
    elif isinstance(thing, CodeType):
        yield thing.co_code, thing.co_names
        yield from _describe(thing.co_consts)
    elif isinstance(thing, partial):
        yield from _describe((thing.func, thing.args, *thing.keywords.items()))
    elif inspect.isfunction(thing):
        named = (thing.__kwdefaults__ or {}).items()
        yield from _describe((thing.__code__, thing.__defaults__, *named))
    elif inspect.isclass(thing):
        for base in (base for base in thing.__mro__ if base.__module__ == thing.__module__):
            for name, member in vars(base).items():
                if inspect.isfunction(member) or not (
                    name.startswith("__") or inspect.isclass(member)
                ):
                    yield from _describe((name, member))
