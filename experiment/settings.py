"""Every setting of an experiment, with its type, range, default and meaning.

The defaults are the quickstart. `scripts/write_settings.py` copies them into `pyproject.toml`,
where Flower looks for them, and into `docs/settings.md`.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from experiment.notation import (
    is_reference,
    normalize_point,
    normalize_points,
    normalize_ratio,
    parse_points,
)
from experiment.options import Options, Value
from experiment.parts import entry
from experiment.pixel_range import normalize_range
from experiment.registry import KINDS

MAX_DEVICES = 100_000
MAX_ROUNDS = 100_000
MAX_ELEMENTS = 4096
MAX_ANTENNAS = 1024
MAX_FACTOR = 1e30  # what multiplies a gradient must fit float32, with room to spare

Decibels = Annotated[float, Field(ge=-50, le=200)]
Position = Annotated[str, AfterValidator(normalize_point)]
Schedule = Literal["constant", "linear-decay", "inverse-sqrt"]


def choice(key: str) -> Any:
    """Admits the name of a built-in entry for the setting `key`, or a reference to a user's."""

    def check(text: str) -> str:
        *others, last = map(repr, KINDS[key].entries)
        if text in KINDS[key].entries or is_reference(text):
            return text
        names = f"{', '.join(others)} or {last}" if others else last
        raise ValueError(f"it must be {names}, or your own, as FILE.py:NAME or module:NAME")

    return AfterValidator(check)


def _points(text: str, info: ValidationInfo) -> str:
    """Only a user's own settings may name a file. A message holds the points themselves."""
    if info.mode == "json":
        parse_points(text)
        return text
    return normalize_points(text)


class Section(BaseModel):
    """A TOML table: immutable, strictly typed, spelled with hyphens."""

    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        alias_generator=lambda name: name.replace("_", "-"),
    )


class Data(Section):
    """The images, and how they are dealt out to devices."""

    train: str = Field(default="fashion-mnist-sample", min_length=1)
    """A data set's name, an image folder, an npz file, or your function as `FILE.py:NAME`."""
    test: str = ""
    """As `train`, or `holdout`. Empty: a name's or function's test split, or else a holdout."""
    holdout: float = Field(default=0.2, gt=0, lt=1)
    """The share of the training data that a holdout sets aside for scoring."""
    fraction: float = Field(default=1.0, gt=0, le=1)
    """The share of the training data to use."""
    dirichlet: Annotated[float, Field(ge=1e-3, le=1e6)] | Literal["iid"] = 0.5
    """Concentration γ of each class's shares across devices; smaller is more uneven."""
    image_size: int = Field(default=0, ge=0, le=256)
    """Side in pixels to which a class folder's pictures are fitted. 0: their own size if they
    share one of at most 256, or else 32."""
    pixel_range: Annotated[str, AfterValidator(normalize_range)] = "auto"
    """The stored values of black and white, such as `0, 4095`. `auto`: from the set's range."""
    crop: int = Field(default=32, ge=16, le=1024, multiple_of=16)
    """Side in pixels of the codec's random training crops."""


class Local(Section):
    """A device's training of the shared parameters."""

    algorithm: Annotated[str, choice("local.algorithm")] = "fedavg"
    """How a device trains the global model, and what it sends."""
    steps: int = Field(default=10, ge=1, le=10_000)
    """Steps a round, τ. With `fixed` power control over the air, the most that a device takes."""
    batch_size: int = Field(default=32, ge=1, le=4096)
    """Images a step."""
    optimizer: Annotated[str, choice("local.optimizer")] = "sgd"
    """`muon` is Muon on a model's hidden weight matrices, and Adam elsewhere."""
    learning_rate: float = Field(default=0.05, gt=0, le=MAX_FACTOR)
    """Peak rate η."""
    muon_factor: float = Field(default=1.33, gt=0, le=MAX_FACTOR)
    """Muon's rate as a multiple of Adam's."""
    schedule: Schedule = "constant"
    """How the rate moves over rounds. `inverse-sqrt` is η/√t."""
    decay_share: float = Field(default=0.3, gt=0, le=1)
    """The last share of the rounds, over which `linear-decay` falls to zero."""
    warmup_rounds: int = Field(default=0, ge=0, le=MAX_ROUNDS)
    """Rounds over which both the shared and the personal rate rise from zero."""
    clip_norm: float = Field(default=10.0, gt=0)
    """Bound G to which each gradient is clipped."""


class Personal(Section):
    """What stays on a device."""

    mode: Annotated[str, choice("personal.mode")] = "model"
    """Nothing; named layers; a whole second model (Ditto); or everything (no federation)."""
    layers: str = ""
    """For `layers`: module or parameter names, with commas. Empty: the model's own choice."""
    steps: int = Field(default=3, ge=1, le=10_000)
    """For `model` and `all`: steps a round, τᵥ."""
    learning_rate: float = Field(default=0.1, gt=0, le=MAX_FACTOR)
    """Peak rate ηᵥ of whatever is personal."""
    schedule: Schedule = "linear-decay"
    """As `local.schedule`, for the personal rate."""
    pull: float = Field(default=0.1, ge=0, le=MAX_FACTOR)
    """For `model`: the pull λ toward the global model."""


class Loss(Section):
    """A contrastive term beside the task's own loss."""

    extra: Annotated[str, choice("loss.extra")] = "none"
    """InfoNCE pairs a latent with its noisy copy; MOON, with the global model's."""
    weight: float = Field(default=1.0, ge=0, le=MAX_FACTOR)
    """Its weight. The codec's MSE is on pixels in [0, 1]."""
    temperature: float = Field(default=0.5, gt=0)
    """Divides the cosines."""


class Aggregation(Section):
    """How the server schedules devices, and weighs and applies their updates."""

    scheduler: Annotated[str, choice("aggregation.scheduler")] = "uniform"
    """Who trains and sends in a round."""
    weights: Annotated[str, choice("aggregation.weights")] = "samples"
    """The rule for a device's weight α."""
    participation: float = Field(default=1.0, gt=0, le=1)
    """The share of devices that the scheduler is asked for each round; at least one."""
    optimizer: Annotated[str, choice("aggregation.optimizer")] = "sgd"
    """How the decoded update moves the global model."""
    momentum: float = Field(default=0.0, ge=0, lt=1)
    """Nesterov momentum on the aggregated update, at the server."""
    cluster_size: int = Field(default=5, ge=1, le=MAX_DEVICES)
    """Devices under one intermediate server, for `fedgradnorm` and `truncated` inversion."""
    gradnorm_exponent: float = Field(default=0.6, ge=0, le=10)
    """How hard FedGradNorm favours slow tasks, γ."""
    gradnorm_rate: float = Field(default=0.008, ge=0, le=1)
    """Step size of FedGradNorm's weights."""
    strategy: Annotated[str, choice("aggregation.strategy")] = "built-in"
    """The Flower strategy that runs the server's parts, or your subclass of it."""
    separate_updates: bool = False
    """Give the strategy each device's update, rather than each node's weighted sum."""


class Uplink(Section):
    """How model updates reach the server."""

    kind: Annotated[str, choice("uplink.kind")] = "air"
    """Error-free; analog superposition over the fading channel (AirComp); or that between
    clusters, which `air` with `truncated` power control also means."""
    snr_db: Decibels = 20.0
    """Transmit SNR: the noise variance of each coordinate is σ² = 10^(−SNR/10)."""
    power_control: Annotated[str, choice("uplink.power-control")] = "fixed"
    """Fixed β with dynamic local steps; adaptive β; or clusters that invert entry by entry."""
    receive_scale: float = Field(default=100.0, ge=1e-6, le=1e9)
    """β for `fixed` power control, and the least β for the other two."""
    scale_with_noise: bool = True
    """Read `receive-scale` as the value at 20 dB and scale it with σ, so that SNR acts as
    transmit power."""
    budget_entries: int = Field(default=0, ge=0)
    """Parameters that share one unit of transmit power. 0: the whole vector does."""
    truncation: float = Field(default=0.032, ge=0, le=100)
    """For `truncated`: the least estimated power gain, over its mean, that is inverted."""


class Surface(Section):
    """The reconfigurable intelligent surfaces (RIS)."""

    kind: Literal["none", "personal", "central"] = "personal"
    """No surface; one above each device; or one for all, of `devices` × `elements` elements."""
    elements: int = Field(default=10, ge=1, le=MAX_ELEMENTS)
    """Elements for each device, N."""
    solver: Annotated[str, choice("surface.solver")] = "sca"
    """How phases are chosen."""
    iterations: int = Field(default=50, ge=1, le=10_000)
    """SCA's steps, J."""
    target: Literal["strongest", "literal"] = "strongest"
    """SCA aims at the strongest channel within reach, or at just the gain that eq. 8 asks for."""
    phase_bits: int = Field(default=0, ge=0, le=4)
    """Resolution of each phase. 0: continuous."""

    @property
    def is_central(self) -> bool:
        return self.kind == "central"


class Receiver(Section):
    """The server's antennas."""

    antennas: int = Field(default=1, ge=1, le=MAX_ANTENNAS)
    """M, in a row along y, half a wavelength apart."""
    combiner: Annotated[str, choice("receiver.combiner")] = "eigenvector"
    """How the receive beamformer f is chosen. One antenna needs none."""


class Channel(Section):
    """Fading of the uplink, and how well devices know it (CSI)."""

    model: Annotated[str, choice("channel.model")] = "rician"
    """The law of the fading, and of its estimates."""
    estimation_error: float = Field(default=0.1, ge=0, le=1e6)
    """Error variance of each link's estimate, as a multiple of `error-reference`."""
    error_reference: Literal["link-gain", "noise"] = "link-gain"
    """That link's own mean gain, or the receiver's noise variance σ²."""
    rician_k: float = Field(default=0.0, ge=0, le=1e6)
    """Line-of-sight over scattered power on every link, linear. 0: Rayleigh."""
    correlation: float = Field(default=0.0, ge=0, lt=1)
    """Correlation of the scattered part between consecutive rounds."""


class Geometry(Section):
    """Where things stand, as `x, y, z` in metres."""

    server: Position = "-50, 0, 10"
    """The server's antenna."""
    central_surface: Position = "0, 0, 10"
    """The central surface. A personal one hangs 2 m above its device."""
    devices: Annotated[str, AfterValidator(_points)] = ""
    """A point for each device, with semicolons, or a [file](data.md#positions-files) of them.
    Empty: uniform on the ground in [−20, 0] × [−30, 30]."""


class Downlink(Section):
    """How the global model reaches devices."""

    snr_db: Decibels | Literal["off"] = "off"
    """Mean square parameter over the variance of the noise that each device adds to it."""


class Codec(Section):
    """The image codec's size."""

    ratio: Annotated[str, BeforeValidator(normalize_ratio)] = "1/6"
    """Complex channel symbols for each real pixel value: a multiple of 1/96."""
    width: int = Field(default=16, ge=16, le=256, multiple_of=8)
    """Features in the first stage; the second has four times as many. 16 suits a CPU, 64 a GPU."""
    auxiliary: bool = True
    """For `dual-pipeline`: have the encoder's auxiliary pipeline."""
    preprocess: bool = True
    """For `dual-pipeline`: have the decoder's preprocessing."""


class Link(Section):
    """The channel that carries coded images."""

    snr_db: Decibels = 7.5
    """Mean SNR of a complex symbol."""
    snr_sd_db: float = Field(default=2.0, ge=0, le=30)
    """Standard deviation of the Gaussian SNR that each image draws."""
    device_spread_db: float = Field(default=0.0, ge=0, le=50)
    """Devices' mean SNRs are evenly spaced from this far below `snr-db` to this far above."""
    fading: Literal["awgn", "rayleigh"] = "awgn"
    """`rayleigh` draws one coefficient for each image."""
    equalizer: Literal["zero-forcing", "mmse"] = "zero-forcing"
    """How the receiver undoes fading."""


class Evaluate(Section):
    """What is scored, and when."""

    every: int = Field(default=10, ge=1, le=MAX_ROUNDS)
    """Rounds between scores. The last round is always scored."""
    local_models: bool = False
    """Also score each device's last locally trained copy of the global model."""
    against_snr: bool = True
    """Also score the final codecs at six fixed SNRs. On large pictures that takes minutes."""
    gradient_norms: bool = False
    """Log the squared full-batch gradient norms that the papers' theorems bound."""


class Faults(Section):
    """Absent devices and failing nodes."""

    dropout: float = Field(default=0.0, ge=0, le=1)
    """Simulated probability that a chosen device stays silent in a round."""
    timeout_seconds: float = Field(default=600.0, gt=0, le=1e6)
    """How long the server waits for a round's replies."""
    join_seconds: float = Field(default=60.0, gt=0, le=1e6)
    """How long the server waits for nodes that are not connected."""
    quorum: float = Field(default=0.5, gt=0, le=1)
    """In a deployment: the share of chosen devices whose nodes must answer for a round to count."""
    retries: int = Field(default=2, ge=0, le=1000)
    """In a deployment: repeats of a round that misses its quorum, before the run stops."""


class Compute(Section):
    """How a node computes."""

    threads: int = Field(default=1, ge=1, le=1024)
    """PyTorch threads on each node. Rounding depends on it, so it is not taken from the machine."""
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    """Where nodes train. `auto` takes a GPU if PyTorch sees one."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the products in training. `auto` is bfloat16 where the hardware has it. Weights,
    updates and scores are never less than float32."""
    compile: bool | Literal["auto"] = "auto"
    """Train the built-in codecs through `torch.compile`. `auto` does in long simulations on a CPU
    that has g++."""
    batched: bool = True
    """Train several devices' copies of `cnn` in one pass. False: one by one, through autograd."""


class Settings(Section):
    """A whole experiment."""

    format_version: Literal[1] = 1
    """Version of this settings format."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Keys every random draw."""
    rounds: int = Field(default=100, ge=1, le=MAX_ROUNDS)
    """Rounds of training."""
    devices: int = Field(default=10, ge=1, le=MAX_DEVICES)
    """Devices in the federation, however many nodes host them."""
    task: Annotated[str, choice("task")] = "classification"
    """Label images, or send them over the image link."""
    model: Annotated[str, choice("model")] = "cnn"
    """The first two classify, and the next three are image codecs."""

    data: Data = Data()
    local: Local = Local()
    personal: Personal = Personal()
    loss: Loss = Loss()
    aggregation: Aggregation = Aggregation()
    uplink: Uplink = Uplink()
    surface: Surface = Surface()
    receiver: Receiver = Receiver()
    channel: Channel = Channel()
    geometry: Geometry = Geometry()
    downlink: Downlink = Downlink()
    codec: Codec = Codec()
    link: Link = Link()
    evaluate: Evaluate = Evaluate()
    faults: Faults = Faults()
    compute: Compute = Compute()
    options: Annotated[dict[str, Value], AfterValidator(Options)] = Field(default_factory=Options)
    """The chosen parts' own settings, by name."""

    @property
    def reached_elements(self) -> int:
        """Elements of the surface that one device's signal meets."""
        surfaces = {"none": 0, "personal": 1, "central": self.devices}[self.surface.kind]
        return surfaces * self.surface.elements

    # What follows is declared by the chosen parts, which are loaded to ask them.

    @property
    def federated(self) -> bool:
        """Whether devices share anything at all."""
        return bool(entry(self, "personal.mode").federated)

    @property
    def personalized(self) -> bool:
        """Whether a device's model may differ from the global one."""
        return any(entry(self, key).personalizes for key in ("personal.mode", "local.algorithm"))

    @property
    def own_models(self) -> bool:
        """Whether each device has a whole model of its own."""
        return bool(
            entry(self, "personal.mode").own_model or entry(self, "local.algorithm").personalizes
        )

    @property
    def over_the_air(self) -> bool:
        """Whether updates cross the fading channel."""
        return self.federated and entry(self, "uplink.kind").uses_channel

    @property
    def superposed(self) -> bool:
        """Whether the devices' own signals add up in the air."""
        return self.federated and entry(self, "uplink.kind").superposes

    @property
    def clustered(self) -> bool:
        """Whether intermediate servers, not devices, transmit over the air."""
        uplink = entry(self, "uplink.kind")
        return self.over_the_air and uplink.lossless and uplink.separate

    @property
    def weighed_afterwards(self) -> bool:
        """Whether weights depend on what devices report in the same round."""
        return self.federated and entry(self, "aggregation.weights").reads_reports

    @property
    def separate_updates(self) -> bool:
        """Whether the server needs each device's update rather than each node's sum."""
        asked = self.aggregation.separate_updates or entry(self, "uplink.kind").separate
        return self.federated and (asked or self.weighed_afterwards)
