"""Flower's run config, as settings."""

from collections.abc import Collection, Mapping
from typing import Any

from experiment.config import DEFAULTS, overlay
from experiment.errors import SettingsError
from experiment.settings_files import EXTENDS, find_settings_file, read_layers, spell_options


def with_base(config: Mapping[str, Any], overridden: Collection[str]) -> dict[str, Any]:
    """Lay the config over the preset or file that it `extends`.

    Flower fills in every default, so only what was `overridden`, or differs from its default,
    replaces the base's value.
    """
    values = spell_options(config)
    if (base := values.pop(EXTENDS, "")) == "":
        return values
    if not isinstance(base, str):
        raise SettingsError(f"{EXTENDS} takes one preset or file, in quotes.")
    given = {k: v for k, v in values.items() if k in overridden or v != DEFAULTS.get(k)}
    return overlay([*read_layers(find_settings_file(base)), given])
