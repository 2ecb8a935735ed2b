"""The rows of tests/ops/table/sampling_rows.cpp, in PyTorch."""

import torch
import torch.nn.functional as F

PATCHES = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 0), "stride": 2}
OFFSETS = torch.tensor([0, 2, 2, 3])


def sampler(mode="bilinear", padding="zeros", aligned=False):
    return lambda x, grid: F.grid_sample(x, grid, mode, padding, aligned)


def stft(x, *sizes, **options):
    return torch.view_as_real(torch.stft(x, *sizes, return_complex=True, **options))


SAMPLING = {
    "grid_sample": sampler(),
    "grid_sample_border": sampler(padding="border", aligned=True),
    "grid_sample_nearest": sampler("nearest", "reflection"),
    "grid_sample_cubic": lambda *x: sampler("bicubic", "reflection", True)(*x) + sampler("bicubic")(*x),
    "grid_sample_3d": sampler(padding="reflection"),
    "affine_grid": lambda flat, solid: [
        F.affine_grid(flat, (len(flat), 1, 3, 4), False),
        F.affine_grid(solid, (len(solid), 1, 2, 4, 3), True),
    ],
    "unfold": lambda x: F.unfold(x, **PATCHES),
    "fold": lambda x: F.fold(x, (5, 6), **PATCHES),
    "unfold_an_axis": lambda x: x.unfold(1, 4, 2),
    "stft": lambda x, window: stft(x, 8, win_length=5, window=window),
    "stft_in_stages": lambda x: stft(x, 70, 7, window=x.new_ones(70), center=False, normalized=True, onesided=False),
    "cdist": lambda a, b: [torch.cdist(a, b, p) for p in (2, 1, 3)],
    "cdist_by_product": torch.cdist,
    "embedding_bag": lambda table, i, weights: F.embedding_bag(i, table, mode="sum", per_sample_weights=weights),
    "embedding_bag_max": lambda table, i: F.embedding_bag(i, table, mode="max", padding_idx=-1),
    "embedding_bag_with_offsets": lambda table, i: F.embedding_bag(i, table, OFFSETS, padding_idx=2),
    "embedding_bag_max_with_offsets": lambda table, i: F.embedding_bag(i, table, OFFSETS, mode="max"),
}
