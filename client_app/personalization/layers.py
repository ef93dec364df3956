"""Partial personalization, as in FedPer (arXiv 1912.00818) and PFL-DPJSCCA's eq. 15 and 16."""

from dataclasses import dataclass
from typing import Annotated

from torch import nn

from client_app.personalization import Personalization
from experiment.errors import SettingsError
from experiment.options import Setting
from models.network import declared, is_within


@dataclass
class PersonalLayers(Personalization):
    """Named layers stay on the device, and train in the same steps at the personal rate."""

    layers: Annotated[str, Setting("personal.layers")] = ""

    def personal_tensors(self, model: nn.Module) -> set[str]:
        names = list(model.state_dict())
        asked = tuple(layer.strip() for layer in self.layers.split(",") if layer.strip())
        asked = asked or declared(model, "personal_layers")
        if not asked:
            lack = getattr(model, "without_personal_layers", "This model names none of its own.")
            raise SettingsError(
                f"personal.mode = 'layers' needs personal.layers. {lack} "
                "Or set personal.mode = 'none'."
            )
        for layer in asked:
            if not any(is_within(name, (layer,)) for name in names):
                known = dict.fromkeys(name.partition(".")[0] for name in names)
                raise SettingsError(
                    f"personal.layers names {layer!r}, but this model has {', '.join(known)}."
                )
        chosen = {name for name in names if is_within(name, asked)}
        if all(name in chosen or not p.requires_grad for name, p in model.named_parameters()):
            raise SettingsError(
                "personal.layers leaves nothing to share. Use personal.mode = 'all'."
            )
        return chosen
