"""What the tests outside the op table and tests/optim compare with, in PyTorch."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import swa_utils


def gamma_functions(given):
    """Relative to their size, since the values span many powers of ten."""
    return [function(given["x"]).asinh() for function in (torch.lgamma, torch.digamma)]


def grid_on_elements(given):
    x, grid = given["x"].requires_grad_(), given["grid"].requires_grad_()
    samples = [F.grid_sample(x, grid, padding_mode=padding, align_corners=True) for padding in ("zeros", "border")]
    return [grad for each in samples for grad in torch.autograd.grad(each.square().sum(), (x, grid))]


def spectral_training(given):
    layer = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3), n_power_iterations=2).double()
    x = given.pop("x")
    layer.load_state_dict(given)
    optimizer = torch.optim.SGD(layer.parameters(), 0.3)
    for _ in range(4):
        optimizer.zero_grad()
        (layer(x) * layer(-2 * x)).sin().sum().backward()
        optimizer.step()
    return list(layer.state_dict().values())


def averages(given):
    layer = nn.Linear(3, 1, bias=False).double()
    kinds = (swa_utils.get_ema_multi_avg_fn(0.9), swa_utils.get_swa_multi_avg_fn())
    models = [swa_utils.AveragedModel(layer, multi_avg_fn=kind) for kind in kinds]
    for weight in given["weights"]:
        layer.weight.data.copy_(weight)
        for model in models:
            model.update_parameters(layer)
    return [model.module.weight for model in models]


MODEL_RUNS = {
    "gamma_functions": gamma_functions,
    "grid_on_elements": grid_on_elements,
    "windows": lambda _: [
        window(size, dtype=torch.float64) for window in (torch.hann_window, torch.hamming_window) for size in (1, 6)
    ],
    "spectral_training": spectral_training,
    "averages": averages,
}
