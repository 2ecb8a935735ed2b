"""Twelve ordinary kinds of model in PyTorch. The folder `models` has them in Spool."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from model_sizes import Sizes
from torch import Tensor, nn


class UNet(nn.Module):
    def __init__(self, n: Sizes) -> None:
        super().__init__()
        self.x = torch.randn(n["batch"], 3, n["side"], n["side"])
        self.y = torch.randint(n["classes"], (n["batch"], n["side"], n["side"]))

        def half(inputs: int, outputs: int) -> list[nn.Module]:
            return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(n["groups"], outputs), nn.SiLU()]

        w = n["width"]
        widths = [(3, w), (w, 2 * w), (2 * w, 4 * w), (6 * w, 2 * w), (3 * w, w)]
        self.blocks = nn.ModuleList(nn.Sequential(*half(a, b), *half(b, b)) for a, b in widths)
        self.head = nn.Conv2d(w, n["classes"], 1)

    def forward(self) -> Tensor:
        def up(low: Tensor, skip: Tensor) -> Tensor:
            return torch.cat([F.interpolate(low, scale_factor=2, mode="bilinear"), skip], 1)

        top = self.blocks[0](self.x)
        middle = self.blocks[1](F.max_pool2d(top, 2))
        bottom = self.blocks[2](F.max_pool2d(middle, 2))
        return F.cross_entropy(self.head(self.blocks[4](up(self.blocks[3](up(bottom, middle)), top))), self.y)


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, wide: int, kernel: int, stride: int) -> None:
        super().__init__()
        depthwise = nn.Conv2d(wide, wide, kernel, stride, kernel // 2, groups=wide, bias=False)
        expand = [nn.Conv2d(inputs, wide, 1, bias=False), nn.BatchNorm2d(wide), nn.SiLU()]
        project = [nn.Conv2d(wide, outputs, 1, bias=False), nn.BatchNorm2d(outputs)]
        self.body = nn.Sequential(*expand, depthwise, nn.BatchNorm2d(wide), nn.SiLU(), *project)
        self.is_residual = stride == 1

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.is_residual else self.body(x)


class MobileNet(nn.Module):
    def __init__(self, n: Sizes) -> None:
        super().__init__()
        self.x, self.y = torch.randn(n["batch"], 3, n["side"], n["side"]), torch.randint(10, (n["batch"],))
        width = n["width"]
        self.body = nn.Sequential(nn.Conv2d(3, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width), nn.SiLU())
        for kernel in (3, 5, 3):
            wider = width + n["growth"]
            self.body.append(InvertedResidual(width, wider, width * n["expansion"], kernel, 2))
            self.body.append(InvertedResidual(wider, wider, wider * n["expansion"], kernel, 1))
            width = wider
        self.body.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)])

    def forward(self) -> Tensor:
        return F.cross_entropy(self.body(self.x), self.y)


class Autoencoder(nn.Module):
    def __init__(self, n: Sizes) -> None:
        super().__init__()
        self.x = torch.randn(n["batch"], 3, n["side"], n["side"])
        pairs = [(3, n["width"]), (n["width"], 2 * n["width"]), (2 * n["width"], 4 * n["width"])]
        layers = [nn.Conv2d(a, b, 4, 2, 1) for a, b in pairs] + [
            nn.ConvTranspose2d(b, a, 4, 2, 1) for a, b in pairs[::-1]
        ]
        self.body = nn.Sequential(*[each for layer in layers for each in (layer, nn.ReLU(inplace=True))][:-1])

    def forward(self) -> Tensor:
        return F.mse_loss(self.body(self.x), self.x)


class Block(nn.Module):
    """What TransformerEncoderLayer computes, without the square mask that it would have to be given."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = (each.unflatten(2, (self.heads, -1)).transpose(1, 2) for each in self.project(x).chunk(3, 2))
        x = x + self.out(F.scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Transformer(nn.Module):
    def __init__(self, n: Sizes) -> None:
        super().__init__()
        self.x, self.y = torch.randint(n["vocabulary"], (2, n["batch"], n["length"]))
        self.embed = nn.Embedding(n["vocabulary"], n["width"])
        self.positions = nn.Parameter(torch.randn(n["length"], n["width"]) * 0.02)
        layers = [Block(n["width"], n["heads"]) for _ in range(n["layers"])]
        self.body = nn.Sequential(*layers, nn.LayerNorm(n["width"]), nn.Linear(n["width"], n["vocabulary"]))

    def forward(self) -> Tensor:
        return F.cross_entropy(self.body(self.embed(self.x) + self.positions).flatten(0, 1), self.y.flatten())


class WaveNet(nn.Module):
    def __init__(self, n: Sizes) -> None:
        super().__init__()
        self.x, self.y = torch.randn(n["batch"], 1, n["length"]), torch.randint(n["classes"], (n["batch"], n["length"]))
        self.kernel, width = n["kernel"], n["width"]
        self.stem, self.head = nn.Conv1d(1, width, 1), nn.Conv1d(width, n["classes"], 1)
        self.gates = nn.ModuleList(nn.Conv1d(width, 2 * width, self.kernel, dilation=2**i) for i in range(n["layers"]))
        self.mixes = nn.ModuleList(nn.Conv1d(width, width, 1) for _ in range(n["layers"]))

    def forward(self) -> Tensor:
        h = self.stem(self.x)
        for layer, (gate, mix) in enumerate(zip(self.gates, self.mixes, strict=True)):
            value, weight = gate(F.pad(h, ((self.kernel - 1) << layer, 0))).chunk(2, 1)
            h = h + mix(value.tanh() * weight.sigmoid())
        return F.cross_entropy(self.head(h.relu()), self.y)


class Forecaster(nn.Module):
    def __init__(self, n: Sizes) -> None:
        super().__init__()
        self.x, self.y = torch.randn(n["batch"], n["length"], n["features"]), torch.randn(n["batch"], 1)
        self.lstm = nn.LSTM(n["features"], n["width"], 2, batch_first=True)
        self.head = nn.Linear(n["width"], 1)

    def forward(self) -> Tensor:
        return F.mse_loss(self.head(self.lstm(self.x)[0][:, -1]), self.y)


class Seq2Seq(nn.Module):
    def __init__(self, n: Sizes) -> None:
        super().__init__()
        self.source = torch.randint(n["vocabulary"], (n["batch"], n["length"]))
        self.target = torch.randint(n["vocabulary"], (n["length"] + 1, n["batch"]))
        width = n["width"]
        self.embed, self.encoder = nn.Embedding(n["vocabulary"], width), nn.GRU(width, width, batch_first=True)
        self.cell, self.query = nn.GRUCell(2 * width, width), nn.Linear(width, width)
        self.head = nn.Linear(width, n["vocabulary"])

    def forward(self) -> Tensor:
        memory, (h,) = self.encoder(self.embed(self.source))
        logits = []
        for tokens in self.target[:-1]:
            weights = (memory @ self.query(h).unsqueeze(2)).softmax(1)
            context = (weights.transpose(1, 2) @ memory).squeeze(1)
            h = self.cell(torch.cat([self.embed(tokens), context], 1), h)
            logits.append(self.head(h))
        return F.cross_entropy(torch.cat(logits), self.target[1:].flatten())


class Recognizer(nn.Module):
    def __init__(self, n: Sizes) -> None:
        super().__init__()
        self.x = torch.randn(n["length"], n["batch"], n["features"])
        self.y = torch.randint(1, n["classes"], (n["batch"], n["length"] // 5))
        self.lengths = [torch.full((n["batch"],), each) for each in (n["length"], n["length"] // 5)]
        self.gru = nn.GRU(n["features"], n["width"], 2, bidirectional=True)
        self.head = nn.Linear(2 * n["width"], n["classes"])

    def forward(self) -> Tensor:
        return F.ctc_loss(self.head(self.gru(self.x)[0]).log_softmax(2), self.y, *self.lengths)


class StreamingLSTM(nn.Module):
    def __init__(self, n: Sizes) -> None:
        super().__init__()
        self.x = torch.randn(1, 1, n["features"])
        self.state: list[tuple[Tensor, Tensor] | None] = [None]
        self.lstm, self.head = nn.LSTM(n["features"], n["width"], 2), nn.Linear(n["width"], n["classes"])

    def forward(self) -> Tensor:
        output, self.state[0] = self.lstm(self.x, self.state[0])
        return self.head(output)


class Recommender(nn.Module):
    def __init__(self, n: Sizes) -> None:
        super().__init__()
        self.x = torch.randint(n["rows"], (n["batch"], n["fields"]))
        self.y = torch.randint(2, (n["batch"], 1)).float()
        width = n["width"]
        layers = [nn.Linear(n["fields"] * n["features"], width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
        self.body = nn.Sequential(nn.Embedding(n["rows"], n["features"]), nn.Flatten(), *layers, nn.Linear(width, 1))

    def forward(self) -> Tensor:
        return F.binary_cross_entropy_with_logits(self.body(self.x), self.y)


class PhysicsInformed(nn.Module):
    def __init__(self, n: Sizes) -> None:
        super().__init__()
        self.points = torch.randn(n["batch"], 2, requires_grad=True)
        self.body = nn.Sequential()
        for layer in range(n["layers"]):
            self.body.extend([nn.Linear(n["width"] if layer else 2, n["width"]), nn.Tanh()])
        self.body.append(nn.Linear(n["width"], 1))

    def forward(self) -> Tensor:
        def slopes(values: Tensor) -> Tensor:
            return torch.autograd.grad(values.sum(), self.points, create_graph=True)[0]

        u = self.body(self.points).squeeze(1)
        first = slopes(u)
        u_x = first[:, 0]
        return (first[:, 1] + u * u_x - 0.01 * slopes(u_x)[:, 0]).square().mean()


MODELS: dict[str, Callable[[Sizes], nn.Module]] = {
    "unet": UNet,
    "long_transformer": Transformer,
    "short_transformer": Transformer,
    "inverted_residuals": MobileNet,
    "autoencoder": Autoencoder,
    "wavenet": WaveNet,
    "forecaster": Forecaster,
    "embedding_mlp": Recommender,
    "seq2seq": Seq2Seq,
    "physics_informed": PhysicsInformed,
    "streaming_lstm": StreamingLSTM,
    "gru_ctc": Recognizer,
}


def make_steps(name: str, sizes: Sizes, dtype: str) -> list[Callable[[], object]]:
    """One step, or for images one in each of PyTorch's two layouts."""

    def step_of(model: nn.Module) -> Callable[[], object]:
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)

        def forward() -> Tensor:
            with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bf16"):
                return model()

        def train() -> None:
            optimizer.zero_grad()
            forward().backward()
            optimizer.step()

        return torch.inference_mode()(forward) if isinstance(model, StreamingLSTM) else train

    steps = [step_of(MODELS[name](sizes))]
    if "side" in sizes:
        model = MODELS[name](sizes).to(memory_format=torch.channels_last)
        model.x = model.x.to(memory_format=torch.channels_last)
        steps.append(step_of(model))
    return steps
