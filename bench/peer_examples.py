"""The two examples in PyTorch, with the same models, data, batches and optimizers, to time Spool's against."""

import argparse
import gzip
import math
from pathlib import Path

import torch
import torch.nn.functional as F
from peer_torch import LanguageModel, Residual, conv_bn, use_fast_settings
from torch import Tensor, nn


def read_split(folder: Path, split: str, device: str) -> tuple[Tensor, Tensor]:
    def read(name: str, header: int) -> Tensor:
        data = bytearray(gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(data, dtype=torch.uint8, offset=header).to(device)

    return (read("images-idx3", 16).view(-1, 1, 28, 28) / 255 - 0.286) / 0.353, read("labels-idx1", 8).long()


def train_resnet(folder: Path, epochs: int, device: str) -> None:
    (images, labels), (test_images, test_labels) = (read_split(folder, split, device) for split in ("train", "t10k"))
    widths = [16] * 4 + [32] * 3 + [64] * 3
    blocks = [
        Residual(before, after, after // before, False) for before, after in zip(widths, widths[1:], strict=False)
    ]
    layers = [conv_bn(1, 16, 3), nn.ReLU(True), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)]
    model = nn.Sequential(*layers).to(device, memory_format=torch.channels_last)
    sgd = torch.optim.SGD(model.parameters(), 0.2, momentum=0.9, weight_decay=5e-4, nesterov=True, fused=True)
    steps = epochs * math.ceil(len(images) / 128)
    schedule = torch.optim.lr_scheduler.OneCycleLR(sgd, 0.2, total_steps=steps, cycle_momentum=False)
    for _ in range(epochs):
        model.train()
        for chosen in torch.randperm(len(images), device=device).split(128):
            sgd.zero_grad()
            F.cross_entropy(model(images[chosen]), labels[chosen]).backward()
            sgd.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            predictions = torch.cat([model(batch).argmax(1) for batch in test_images.split(128)])
        print(f"test accuracy: {100 * (predictions == test_labels).double().mean():.2f}%", flush=True)


def train_char_rnn(file: Path, epochs: int, device: str) -> None:
    def chunks_of(part: Tensor) -> list[Tensor]:
        columns = part[: len(part) // 32 * 32].view(32, -1).T.contiguous()
        return [columns[start : start + 129] for start in range(0, len(columns) - 1, 128)]

    text = torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.uint8).long().to(device)
    training, validation = map(chunks_of, text.tensor_split([len(text) - len(text) // 20]))
    model = LanguageModel(nn.LSTM, 256, 256, 2).to(device)
    adam = torch.optim.Adam(model.parameters(), 4e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(adam, lambda step: min(1, 4 * (1 - step / (epochs * len(training)))))

    def loss_of(chunk: Tensor, state: list[Tensor] | None) -> tuple[Tensor, list[Tensor]]:
        output, last = model.recurrent(model.embed(chunk[:-1]), state)
        return F.cross_entropy(model.head(output).flatten(0, 1), chunk[1:].flatten()), [each.detach() for each in last]

    for _ in range(epochs):
        state = None
        for chunk in training:
            adam.zero_grad()
            loss, state = loss_of(chunk, state)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            adam.step()
            schedule.step()
    state, total = None, 0.0
    with torch.no_grad():
        for chunk in validation:
            loss, state = loss_of(chunk, state)
            total += loss.item() * chunk[1:].numel()
    print(f"validation bits/char: {total / sum(chunk[1:].numel() for chunk in validation) / math.log(2):.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a Fashion-MNIST folder for the ResNet, or a text file for the LSTM")
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    torch.manual_seed(0)
    use_fast_settings()
    (train_resnet if args.data.is_dir() else train_char_rnn)(args.data, args.epochs, args.device)


if __name__ == "__main__":
    main()
