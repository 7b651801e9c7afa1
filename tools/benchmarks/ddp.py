"""The network of `digits.py` under torch's DistributedDataParallel, with the calls of a Trainer."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import distributed, nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

from irtool.ir.types import Array

from .digits import LAYERS, LEARNING_RATE, MOMENTUM


class TorchTrainer:
    """It starts from `state`. Gradients travel as float32, as float16, or with PowerSGD at a matrix rank."""

    def __init__(self, state: Mapping[str, Array], as_half: bool = False, power_rank: int = 0) -> None:
        self._layers = [nn.Linear(*state[f"w{layer}"].shape) for layer in LAYERS]
        for layer, linear in enumerate(self._layers):
            linear.load_state_dict(
                {"weight": torch.tensor(state[f"w{layer}"].T), "bias": torch.tensor(state[f"b{layer}"])}
            )
        modules = [module for linear in self._layers for module in (linear, nn.ReLU())]
        # PowerSGD waits inside gloo's threads, and hangs with two buckets. Without a cap, the first holds only 1 MB.
        self._model = nn.parallel.DistributedDataParallel(
            nn.Sequential(*modules[:-1]), gradient_as_bucket_view=True, bucket_cap_mb=25 if power_rank else None
        )
        if as_half:
            self._model.register_comm_hook(None, default_hooks.fp16_compress_hook)
        if power_rank:
            power = powerSGD_hook.PowerSGDState(None, power_rank, start_powerSGD_iter=2)  # the earliest allowed
            self._model.register_comm_hook(power, powerSGD_hook.powerSGD_hook)
        self._optimiser = torch.optim.SGD(self._model.parameters(), LEARNING_RATE, MOMENTUM, fused=True)

    def step(self, feeds: Mapping[str, Array]) -> None:
        ranks, rank = distributed.get_world_size(), distributed.get_rank()
        image, label = (torch.from_numpy(np.array_split(feeds[name], ranks)[rank]) for name in ("image", "label"))
        self._optimiser.zero_grad()
        total = nn.functional.cross_entropy(self._model(image), label, reduction="sum")
        (total * ranks / len(feeds["label"])).backward()  # the mean of the whole batch, though the shares may differ
        self._optimiser.step()

    def state(self) -> dict[str, Array]:
        weights = {f"w{layer}": linear.weight.detach().numpy().T for layer, linear in enumerate(self._layers)}
        return weights | {f"b{layer}": linear.bias.detach().numpy() for layer, linear in enumerate(self._layers)}
