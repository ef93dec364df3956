"""Which combinations of parts are refused, and why. All others run.

The rules here read what parts declare about themselves, and so hold for users' parts too. A part
refuses what concerns it alone when it is built.
"""

import math
from collections.abc import Iterator

from experiment.errors import SettingsError
from experiment.notation import parse_point, parse_points
from experiment.parts import build, derives, entry, load, settle_options
from experiment.registry import KINDS
from experiment.settings import Settings

MAX_REFLECTED_PATHS = 20_000_000
MAX_SEPARATE_UPDATES = 1000
MIN_DISTANCE_METRES = 0.1
PERSONAL_SURFACE_HEIGHT_METRES = 2.0

ALWAYS_USED = ("loss.extra", "personal.mode", "aggregation.scheduler")
USED_IF_FEDERATED = ("local.algorithm", "uplink.kind", "aggregation.optimizer")
USED_OVER_THE_AIR = ("channel.model", "surface.solver", "receiver.combiner")


def check_parts(settings: Settings, with_data: bool = True) -> Settings:
    """Load the parts, users' too, and check them together. Return the settings to record."""
    settings = settle_options(settings, with_data)
    check_combination(settings)
    return settings


def check_combination(settings: Settings) -> None:
    _refuse([*_learning(settings), *_aggregation(settings)])
    used = [*ALWAYS_USED, *(USED_IF_FEDERATED if settings.federated else ())]
    for key in (*used, *(USED_OVER_THE_AIR if settings.over_the_air else ())):
        if derives(entry(settings, key), key):
            build(settings, key)
    if settings.over_the_air:
        check_radio(settings)


def check_radio(settings: Settings) -> None:
    """For whatever draws channels. Other runs never read these settings."""
    _refuse([*_paths(settings), *_positions(settings)])


def _refuse(reasons: list[str]) -> None:
    if reasons:
        raise SettingsError("\n".join(reasons))


def _learning(settings: Settings) -> Iterator[str]:
    task, loss = entry(settings, "task"), entry(settings, "loss.extra")
    model = entry(settings, "model")
    if isinstance(model, type) and not task.accepts(model):
        able = [name for name, to in KINDS["model"].entries.items() if task.accepts(load(to))]
        yield (
            f"model = {settings.model!r} cannot do task = {settings.task!r}. "
            f"Choose {' or '.join(able)}, or make a {task.model_base.__name__} for that task."
        )
    extra = f"loss.extra = {settings.loss.extra!r}"
    if loss.needs_noisy_features and not task.has_noisy_features:
        yield f"{extra} pairs a latent with its noisy copy; only a codec has one."
    mode = f"personal.mode = {settings.personal.mode!r}"
    if loss.needs_references and not settings.federated:
        yield f"{extra} needs a global model, and {mode} has none."
    if (
        entry(settings, "local.algorithm").personalizes
        and entry(settings, "personal.mode").own_model
    ):
        yield (
            f"local.algorithm = {settings.local.algorithm!r} gives each device a model of its own, "
            f"and so does {mode}. Set personal.mode = 'none'."
        )


def _aggregation(settings: Settings) -> Iterator[str]:
    if settings.superposed and settings.weighed_afterwards:
        yield (
            f"aggregation.weights = {settings.aggregation.weights!r} weighs updates after seeing "
            "all devices' losses, but superposition fixes the weights at the transmitters. "
            "Use uplink.kind = 'ideal' or uplink.power-control = 'truncated'."
        )
    if settings.superposed and settings.separate_updates and not settings.weighed_afterwards:
        yield (
            "Neither aggregation.separate-updates nor an uplink's `separate` can be had over the "
            "air, where only the updates' sum arrives. Use uplink.kind = 'ideal'."
        )
    chosen = round(settings.aggregation.participation * settings.devices)
    if settings.separate_updates and chosen > MAX_SEPARATE_UPDATES:
        yield (
            "With these aggregation.weights, aggregation.separate-updates or this "
            "uplink, the server holds every device's update, and at most "
            f"{MAX_SEPARATE_UPDATES}. Lower devices or aggregation.participation."
        )


def _paths(settings: Settings) -> Iterator[str]:
    antennas = settings.receiver.antennas
    paths = settings.devices * settings.reached_elements * antennas
    if paths > MAX_REFLECTED_PATHS:
        yield (
            f"devices = {settings.devices}, surface.elements = {settings.surface.elements} and "
            f"receiver.antennas = {antennas} make {paths:,} reflected paths; "
            f"the limit is {MAX_REFLECTED_PATHS:,}."
        )


def _positions(settings: Settings) -> Iterator[str]:
    geometry = settings.geometry
    devices = parse_points(geometry.devices)
    if devices and len(devices) != settings.devices:
        yield f"geometry.devices has {len(devices)} points, but devices = {settings.devices}."
    server, central = parse_point(geometry.server), parse_point(geometry.central_surface)
    links = [(device, server) for device in devices]
    if settings.surface.is_central:
        links += [(point, central) for point in (*devices, server)]
    elif settings.reached_elements:
        links += [((x, y, z + PERSONAL_SURFACE_HEIGHT_METRES), server) for x, y, z in devices]
    for start, end in links:
        if math.dist(start, end) < MIN_DISTANCE_METRES:
            yield (
                f"geometry puts both ends of a link at {end}. Keep devices, surfaces and the "
                f"server {MIN_DISTANCE_METRES} m apart."
            )
            return
