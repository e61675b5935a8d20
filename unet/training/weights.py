"""A model's numbers in flat fp32 buffers, so that checking, averaging and exchanging them are one kernel each."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from unet.model.deployed import copy_with, halve
from unet.model.network import JointUNet
from unet.training.precision import PrecisionPlan

ALIGNMENT = 64  # elements; vectorised kernels need aligned tensors


class Weights:
    """The model that trains, its gradients and its running average.

    `values` holds the trainable parameters, then the BatchNorm statistics as of the last good step. `pending` has
    the same layout for what a step proposes (gradients, then new statistics), and ends with the loss terms.
    """

    def __init__(self, template: JointUNet, precision: PrecisionPlan, device: torch.device) -> None:
        self.precision = precision
        self.model = copy_with(template, lambda tensor: tensor.to(device, copy=True)).train()
        self.average = copy.deepcopy(self.model).eval().requires_grad_(False)
        self.parameters = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        statistics = _training_statistics(self.model)
        tensors: dict[str, Tensor] = self.parameters | statistics

        size, boundary = _padded_size(tensors.values()), _padded_size(self.parameters.values())
        self.values, self.averaged = torch.zeros(size, device=device), torch.zeros(size, device=device)
        terms = len(template.tasks)
        self.pending = torch.zeros(size + terms, device=device)
        self.gradients, self.new_statistics, self.terms = self.pending.split([boundary, size - boundary, terms])
        self._good_statistics = self.values[boundary:]

        self.named_values = _views(self.values, tensors)
        pending, averaged = _views(self.pending, tensors), _views(self.averaged, tensors)
        in_average = self.average.state_dict(keep_vars=True)
        for name, tensor in tensors.items():
            self.named_values[name].copy_(tensor.detach())
            in_average[name].data = averaged[name].copy_(tensor.detach())
        # What the optimizer updates. In fp32 models these are the model's own weights, not a copy.
        self.masters = {name: nn.Parameter(self.named_values[name]) for name in self.parameters}
        for name, master in self.masters.items():
            master.grad = pending[name]
            self.parameters[name].data = self.named_values[name]
        if precision.half_weights:
            halve(self.model, precision.dtype, precision.keep_batchnorm_fp32)
        elif self.model.foundation:
            self.model.foundation.frozen.to(precision.dtype)

        self._rounded = self.values.new_empty(0)
        halved = [name for name, parameter in self.parameters.items() if parameter.dtype != torch.float32]
        self._half_parameters = [self.parameters[name].data for name in halved]
        self._half_values = [self.named_values[name] for name in halved]
        self.totals = {name: pending[name] for name in self.parameters}  # of each one's gradients
        self._statistics = list(statistics.values())
        self._new_statistic_views = [pending[name] for name in statistics]
        self._good_statistic_views = [self.named_values[name] for name in statistics]
        self.publish()

    def rounded_copies(self) -> dict[str, Tensor]:
        """The parameters in autocast's type, as of the last `round`. None if there is no autocast."""
        if self.precision.opt_level != "O1":
            return {}
        self._rounded = torch.empty_like(self.gradients, dtype=self.precision.dtype)
        return _views(self._rounded, dict(self.parameters))

    def round(self) -> None:
        self._rounded.copy_(self.values[: len(self._rounded)])

    def add(self, gradients: Sequence[Tensor | None], terms: Tensor) -> None:
        """Add one micro-batch to what is pending."""
        alike = defaultdict(list)  # a list takes a single kernel only if all its pairs agree in dtype and strides
        for total, gradient in zip(self.totals.values(), gradients, strict=True):
            if gradient is not None:
                gradient = _laid_out_like(gradient, total)
                alike[gradient.dtype].append((total, gradient))
        for pairs in alike.values():
            torch._foreach_add_(*zip(*pairs, strict=True))
        self.terms.add_(terms)
        torch._foreach_copy_(self._new_statistic_views, self._statistics)

    def keep_statistics(self, good: Tensor, processes: int) -> None:
        self._good_statistics.copy_(torch.where(good, self.new_statistics / processes, self._good_statistics))

    def publish(self) -> None:
        """Give the model its values, and drop whatever is pending."""
        torch._foreach_copy_(self._statistics, self._good_statistic_views)
        if self._half_parameters:
            torch._foreach_copy_(self._half_parameters, self._half_values)
            if not self.precision.master_weights:
                # The next update starts from the rounded weights: the buffer is workspace, and remembers nothing.
                torch._foreach_copy_(self._half_values, self._half_parameters)
        self.pending.zero_()

    def finite(self) -> bool:
        return bool(self.values.isfinite().all() & self.averaged.isfinite().all())

    def load(self, values: dict[str, Tensor], average: dict[str, Tensor]) -> None:
        for name, view in self.named_values.items():
            view.copy_(values[name])
        self.average.load_state_dict(average)
        self.publish()


def _training_statistics(model: nn.Module) -> dict[str, Tensor]:
    statistics: dict[str, Tensor] = {}
    for prefix, module in model.named_modules():
        if isinstance(module, _BatchNorm) and module.training:
            module.num_batches_tracked = None  # unused, and counting costs a kernel per layer
            statistics |= dict(module.named_buffers(prefix, recurse=False))
    return statistics


def _laid_out_like(tensor: Tensor, other: Tensor) -> Tensor:
    """Copied, unless the strides differ only along axes of length 1."""
    if all(
        own == its or length == 1
        for own, its, length in zip(tensor.stride(), other.stride(), tensor.shape, strict=True)
    ):
        return tensor.as_strided(other.shape, other.stride())
    return torch.empty_like(other).copy_(tensor)


def _padded_size(tensors: Iterable[Tensor]) -> int:
    return sum(-(-tensor.numel() // ALIGNMENT) * ALIGNMENT for tensor in tensors)


def _views(flat: Tensor, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Consecutive parts of `flat` with the shapes and memory layouts of `tensors`."""
    views, offset = {}, 0
    for name, tensor in tensors.items():
        views[name] = flat.as_strided(tensor.shape, tensor.stride(), offset)
        offset += _padded_size([tensor])
    return views
