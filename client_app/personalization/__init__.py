"""Personalization: what stays on a device, and the model with which it is scored."""

from typing import TYPE_CHECKING, ClassVar, Protocol

from experiment.storage import Arrays

if TYPE_CHECKING:  # settings ask what a part declares, and should not wait for PyTorch
    from torch import Tensor, nn

    from client_app.device import Device
    from client_app.training import Steps


class Personalization(Protocol):
    """`personal.mode`. It goes with any algorithm, and follows that one's steps in each round."""

    federated: ClassVar[bool] = True
    """Whether there is a global model at all."""
    personalizes: ClassVar[bool] = True
    """Whether a device's model may differ from the global one."""
    own_model: ClassVar[bool] = False
    """Whether that is a whole model apart from the global one."""

    def personal_tensors(self, model: "nn.Module") -> set[str]:
        """The entries of the `state_dict` that are never sent. They train with the shared ones."""
        return set()

    def train(self, device: "Device") -> "Steps":
        """Any further training, through `device.train_own`."""
        yield from ()

    def personal_model(self, device: "Device") -> Arrays:
        """What to score, made by `device.own_model` or `global_model`."""
        return device.global_model()

    def correct(self, gradient: "Tensor", parameters: "Tensor", device: "Device") -> "Tensor":
        """The gradient of an own model's whole objective, from that of the task's loss."""
        return gradient
