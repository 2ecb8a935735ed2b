"""Times the cases of wide.cpp in Spool and in PyTorch, and prints how many times as fast Spool is."""

import argparse
import functools
import json
import os
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from peer_torch import median_ms, use_fast_settings
from PIL import Image
from torch import Tensor, nn

Call = Callable[[], object]


@functools.cache
def indices(limit: int, *shape: int) -> Tensor:
    return torch.randint(limit, shape)


def ctc_loss(x: Tensor) -> Tensor:
    time, batch, classes = x.shape
    lengths = torch.full((batch,), time), torch.full((batch,), time // 5)
    return F.ctc_loss(x.log_softmax(2), indices(classes - 1, batch, time // 5) + 1, *lengths)


OPS: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "broadcast_multiply": torch.mul,
    "exp": torch.exp,
    "tanh": torch.tanh,
    "pow": torch.pow,
    "gelu": F.gelu,
    "silu": F.silu,
    "where": lambda a, b: torch.where(a > 0.5, a, b),
    "clamp": lambda x: x.clamp(0.2, 0.8),
    "dropout": F.dropout,
    "randn": lambda x: torch.randn(x.shape),
    "sum_rows": lambda x: x.sum(1),
    "sum_columns": lambda x: x.sum(0),
    "var": lambda x: x.var(1),
    "argmax": lambda x: x.argmax(1),
    "logsumexp": lambda x: x.logsumexp(1),
    "softmax": lambda x: x.softmax(1),
    "cumsum": lambda x: x.cumsum(1),
    "sort": lambda x: x.sort().values,
    "topk": lambda x: x.topk(5).values,
    "cat": lambda *x: torch.cat(x, 1),
    "pad": lambda x: F.pad(x, (1, 2, 3, 4)),
    "flip": lambda x: x.flip(1),
    "tile": lambda x: x.tile(2, 1),
    "tril": torch.tril,
    "embedding": lambda x: F.embedding(indices(len(x), len(x)), x),
    "gather": lambda x: x.gather(1, indices(x.shape[1], *x.shape)),
    "scatter_add": lambda x, source: x.scatter_add(1, indices(x.shape[1], *x.shape), source),
    "matmul": torch.matmul,
    "einsum": lambda *x: torch.einsum("bij,bkj->bik", *x),
    "attention": F.scaled_dot_product_attention,
    "conv1d": F.conv1d,
    "conv2d": lambda x, w: F.conv2d(x, w, padding=1),
    "conv2d_depthwise": lambda x, w: F.conv2d(x, w, padding=1, groups=len(w)),
    "conv3d": lambda x, w: F.conv3d(x, w, padding=1),
    "conv_transpose2d": lambda x, w: F.conv_transpose2d(x, w, stride=2, padding=1),
    "max_pool2d": lambda x: F.max_pool2d(x, 3, 2, 1),
    "avg_pool2d": lambda x: F.avg_pool2d(x, 2),
    "interpolate": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    "group_norm": lambda x: F.group_norm(x, 3),
    "layer_norm": lambda x, w: F.layer_norm(x, w.shape, w, w),
    "cross_entropy": lambda x: F.cross_entropy(x, indices(x.shape[1], len(x))),
    "bce_with_logits": F.binary_cross_entropy_with_logits,
    "ctc_loss": ctc_loss,
}


def op_call(name: str, variant: str, shapes: list[list[int]]) -> Call:
    function, inputs = OPS[name], [torch.rand(shape) + 0.01 for shape in shapes]
    if "strided" in variant:
        inputs[0] = inputs[0].mT.contiguous().mT
    if "forward" in variant:
        return lambda: function(*inputs)
    seed = torch.rand(function(*(each.requires_grad_() for each in inputs)).shape)
    return lambda: torch.autograd.grad(function(*inputs), inputs, seed)


def network_call(name: str, variant: str, shape: list[int]) -> Call:
    x, size = torch.randn(shape), shape[-1]
    if name in ("lstm", "gru"):
        module = (nn.LSTM if name == "lstm" else nn.GRU)(size, size)
    elif name == "transformer":
        module = nn.TransformerEncoderLayer(size, 8, 4 * size)
    else:
        import torchvision

        options = {"aux_logits": False, "init_weights": False} if name == "inception-v3" else {}
        theirs = name.replace("-v", "_v").replace("-bn", "_bn").replace("-", "").replace(".", "_")
        module = torchvision.models.get_model(theirs, **options).to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
    sgd = torch.optim.SGD(module.parameters(), 1e-9, fused=True)

    def step() -> None:
        sgd.zero_grad()
        output = module(x)
        (output[0] if isinstance(output, tuple) else output).mean().backward()
        sgd.step()

    module.train(variant == "training")
    return step if variant == "training" else torch.inference_mode()(lambda: module(x))


def file_call(name: str, variant: str, folder: Path) -> Call:
    if name == "loader_tensors":
        dataset = torch.utils.data.TensorDataset(torch.randn(10000, 784), torch.randint(10, (10000,)))
        return lambda: sum(1 for _ in torch.utils.data.DataLoader(dataset, 32, shuffle=True))
    import torchvision

    if name == "loader_jpeg":
        each = torchvision.transforms
        steps = [each.RandomResizedCrop(224), each.RandomHorizontalFlip(), each.ToTensor(), each.Normalize(0.5, 0.25)]
        images = torchvision.datasets.ImageFolder(folder / "images", each.Compose(steps))
        workers = torch.get_num_threads() if variant == "workers" else 0
        loader = torch.utils.data.DataLoader(images, 32, True, num_workers=workers, persistent_workers=workers > 0)
        return lambda: sum(1 for _ in loader)
    model = torchvision.models.resnet50()
    adam = torch.optim.Adam(model.parameters())
    model(torch.randn(2, 3, 32, 32)).sum().backward()
    adam.step()

    def save() -> None:
        with open(folder / "run.pt", "wb") as file:
            torch.save([model.state_dict(), adam.state_dict()], file)
            os.fsync(file.fileno())  # As Spool does, so that a checkpoint survives a power cut.

    def load() -> None:
        for part, state in zip((model, adam), torch.load(folder / "run.pt"), strict=True):
            part.load_state_dict(state)

    save()
    return save if variant == "save" else load


def peer_ms(group: str, case: dict[str, Any], folder: Path) -> float:
    name, variant, shapes = case["name"], case["variant"], case["shapes"]
    if group == "ops":
        call = op_call(name, variant, shapes)
    else:
        call = file_call(name, variant, folder) if group == "files" else network_call(name, variant, shapes[0])
    return median_ms(call, torch.get_default_device().type, 0.1, warm_up=2)


def write_photos(folder: Path) -> None:
    random = np.random.default_rng(0)
    folder.mkdir(parents=True)
    for index in range(256):
        coarse = Image.fromarray(random.integers(0, 256, (40, 50, 3), np.uint8))
        coarse.resize((500, 375), Image.Resampling.BICUBIC).save(folder / f"{index}.jpg", quality=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spool_bench_wide")
    parser.add_argument("group", choices=["ops", "layers", "zoo", "files"])
    parser.add_argument("part_of_a_name", nargs="?", default="")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_intermixed_args()
    use_fast_settings()
    if args.device == "cuda":
        torch.set_default_device("cuda")
    rows: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if args.group == "files":
            write_photos(folder / "images/all")
        output = subprocess.check_output([args.spool_bench_wide, folder, args.device, args.group, args.part_of_a_name])
        for case in map(json.loads, output.splitlines()):
            shape = "×".join(map(str, case["shapes"][0])) if case["shapes"] else ""
            rows[case["name"], shape][case["variant"]] = peer_ms(args.group, case, folder) / case["ms"]
    variants = list(dict.fromkeys(variant for row in rows.values() for variant in row))
    print("| Case | Input |", " | ".join(variants), "|\n|---|---|" + "---:|" * len(variants))
    for (name, shape), row in rows.items():
        print(
            f"| `{name}` | {shape} |", " | ".join(f"{row[each]:.2f}" if each in row else "" for each in variants), "|"
        )
    ratios = [ratio for row in rows.values() for ratio in row.values()]
    slower = sum(ratio < 0.9 for ratio in ratios)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}; {slower} of {len(ratios)} are below 0.9.")


if __name__ == "__main__":
    main()
