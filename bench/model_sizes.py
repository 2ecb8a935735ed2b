"""The sizes of the twelve models, which a seed draws."""

import random
from collections.abc import Sequence

Sizes = dict[str, int]


def span(least: int, most: int, step: int = 1) -> range:
    return range(least, most + 1, step)


# For each model, the values from which its sizes are drawn.
CHOICES: dict[str, dict[str, Sequence[int]]] = {
    "unet": dict(batch=span(2, 6), side=span(48, 96, 4), width=span(16, 32, 8), groups=[4, 8], classes=span(2, 21)),
    "long_transformer": dict(
        batch=[1, 2], length=span(1000, 3000), width=[96, 128, 192], heads=[2, 4], layers=[2], vocabulary=span(100, 500)
    ),
    "short_transformer": dict(
        batch=span(8, 32),
        length=span(24, 96),
        width=span(128, 256, 32),
        heads=[4, 8],
        layers=span(2, 4),
        vocabulary=span(100, 2000),
    ),
    "inverted_residuals": dict(
        batch=span(8, 24), side=span(96, 160, 8), width=[16, 24], growth=[8, 16, 24], expansion=[3, 4, 6]
    ),
    "autoencoder": dict(batch=span(12, 48), side=span(32, 80, 8), width=span(24, 64, 8)),
    "wavenet": dict(
        batch=span(2, 8),
        length=span(1000, 4000),
        width=span(24, 64, 8),
        kernel=[2, 3],
        layers=span(6, 9),
        classes=[64, 256],
    ),
    "forecaster": dict(batch=span(16, 64), length=span(150, 500), features=span(1, 12), width=[32, 48, 50, 64, 96]),
    "embedding_mlp": dict(
        batch=span(256, 1024),
        rows=span(100000, 500000),
        features=[16, 32, 64],
        fields=span(4, 16),
        width=[128, 200, 256],
    ),
    "seq2seq": dict(batch=span(16, 48), length=span(15, 35), width=[128, 192, 256], vocabulary=span(1000, 5000)),
    "physics_informed": dict(batch=span(2000, 8000), width=[20, 32, 50, 64], layers=span(3, 6)),
    "streaming_lstm": dict(features=span(24, 128), width=[128, 192, 256, 384, 512], classes=span(10, 100)),
    "gru_ctc": dict(
        batch=span(6, 24), length=span(80, 250), features=[40, 64, 80], width=[96, 128, 160, 256], classes=span(29, 80)
    ),
}


def draw_sizes(name: str, seed: int) -> Sizes:
    generator = random.Random(f"{name} {seed}")
    return {size: generator.choice(values) for size, values in CHOICES[name].items()}


def size_flags(sizes: Sizes) -> list[str]:
    """As spool-bench takes them."""
    return [word for size, value in sizes.items() for word in ("--size", size, str(value))]
