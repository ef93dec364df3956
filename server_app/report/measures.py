"""How the numbers of a summary are named and rounded for readers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str = ""
    decimals: int = 2
    notation: str = "f"
    """With `g`, `decimals` counts significant digits."""

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def number(self, value: float, sign: str = "") -> str:
        return f"{value:{sign},.{self.decimals}{self.notation}}"

    def quantity(self, value: float) -> str:
        return self.number(value) + (self.unit if self.unit in ("", "%") else f" {self.unit}")


# By key of the summary.
SCORES = {
    "personal_accuracy": Measure("Personal accuracy", "%"),
    "global_accuracy": Measure("Global accuracy", "%"),
    "local_model_accuracy": Measure("Last local model", "%"),
    "psnr_db": Measure("PSNR", "dB"),
    "psnr_of_mean_mse_db": Measure("PSNR of the mean MSE", "dB"),
    "ms_ssim": Measure("MS-SSIM", decimals=4),
}
LOADS = {
    "peak_power_ratio": Measure("Peak power / budget", decimals=3),
    "seconds_per_round": Measure("A round", "s"),
}
COSTS = {
    "analog_channel_uses": Measure("Analog channel uses", decimals=0),
    "orthogonal_channel_uses": Measure(
        "Channel uses that orthogonal access would need", decimals=0
    ),
    "side_link_scalars": Measure("Scalars over error-free links", decimals=0),
    "transmit_energy": Measure("Transmit energy", decimals=1),
    "sgd_steps": Measure("SGD steps", decimals=0),
}
