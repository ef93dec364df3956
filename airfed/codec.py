"""Using a trained codec from Python.

result = TrainedCodec("runs/codec", device=3).transmit("cat.jpg", snr_db=7.5)
"""

import os
from collections.abc import Callable
from dataclasses import dataclass

from airfed.folder_code import admit_code
from channel.image_link import at_fixed_snr
from experiment.config import make_settings, parse_settings, read_toml
from experiment.errors import DataError, SettingsError, StorageError
from experiment.inputs import Inputs
from experiment.layout import RunLayout
from experiment.parts import entry
from experiment.pictures import Picture, read_picture, survey_pictures
from experiment.pixel_levels import Survey
from experiment.pixel_scale import Scales, described_scales, scales_for_sending
from experiment.storage import read_arrays, read_json, user_path
from experiment.streams import stream
from models.catalog import make_replica, make_task
from models.codecs.codec import Codec
from models.transmission import Transmission, quality, to_picture


@dataclass(frozen=True)
class Received:
    picture: Picture
    """8-bit RGB of the original's size, shape (height, width, 3). The scores are of this."""
    psnr_db: float
    ms_ssim: float
    symbols: int
    """Complex channel symbols used, those for padding included."""

    @property
    def ratio(self) -> float:
        return self.symbols / self.picture.size


class TrainedCodec:
    def __init__(
        self,
        run_dir: str | os.PathLike[str],
        device: int | None = None,
        *,
        run_code: bool = True,
        tell: Callable[[str], object] | None = None,
    ) -> None:
        """Load a run's codec with one device's personal parts: by default, the first there.

        Code that the folder names is refused unless `run_code`, and `tell` hears of it first.
        """
        layout = self._layout = RunLayout(user_path(run_dir))
        if not (layout.config.is_file() and layout.shared_weights.is_file()):
            raise StorageError(f"{layout.root} is not the folder of a finished run.")
        self.settings = settings = make_settings(read_toml(layout.config))
        admit_code(layout.root, settings, run_code, tell)
        if not issubclass(entry(settings, "task"), Transmission):
            raise SettingsError(f"{layout.root} holds a classifier, not an image codec.")
        devices = range(settings.devices)
        if device is None:
            device = next((d for d in devices if layout.personal_weights(d).exists()), 0)
        if device not in devices:
            raise SettingsError(f"There is no device {device}: this run has 0 to {devices[-1]}.")
        self.device = device
        task = make_task(settings, Inputs())
        replica = make_replica(settings, task)
        assert isinstance(task, Transmission)
        assert isinstance(replica.model, Codec)
        self._task, self._model = task, replica.model.eval()
        weights, _ = read_arrays(layout.shared_weights)
        if settings.own_models or replica.personal_names:
            if not layout.personal_weights(device).exists():
                raise StorageError(
                    f"{layout.root} lacks device {device}'s personal parts. After a deployed run, "
                    "they are on its node alone, under state-dir."
                )
            weights |= read_arrays(layout.personal_weights(device))[0]
        if not replica.load_named(weights):
            raise StorageError(f"The weights in {layout.root} do not fit its config.toml.")

    def scales_for(self, survey: Survey) -> Scales:
        """Pictures are one set, and share the scale of the run's data where they fit it."""
        layout, stated = self._layout, self.settings.data.pixel_range
        recorded = read_json(layout.manifest)["data"] if layout.manifest.exists() else ""
        try:
            return scales_for_sending(survey, "the pictures", described_scales(recorded), stated)
        except DataError as error:
            raise DataError(
                f"{error} The setting is pixel-range under [data] in {layout.config}."
            ) from None

    def transmit(
        self, picture: str | os.PathLike[str] | Picture, snr_db: float, seed: int = 0
    ) -> Received:
        """Send a picture file, or 8-bit pixels of shape (height, width, 3), over the run's link."""
        if isinstance(picture, str | os.PathLike):
            path, survey = user_path(picture), Survey()
            survey_pictures([path], survey)
            picture = read_picture(path, self.scales_for(survey))
        if picture.dtype != "uint8" or picture.shape[2:] != (3,) or not picture.size:
            raise ValueError(
                f"Expected uint8 of shape (height, width, 3), not {picture.dtype} {picture.shape}."
            )
        link = at_fixed_snr(
            self.settings.link, parse_settings({"link.snr-db": float(snr_db)}).link.snr_db
        )
        images, copies = self._task.send(
            self._model, [picture], self.device, link, stream(seed, "transmit")
        )
        scores = quality(images, copies)
        return Received(
            to_picture(copies[0]),
            psnr_db=float(scores["psnr_db"]),
            ms_ssim=float(scores["ms_ssim"]),
            symbols=self._model.symbols(*picture.shape[:2]),
        )
