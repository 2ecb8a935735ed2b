"""The rows of tests/ops/table/layer_rows.cpp, in PyTorch: a module, and how it is called."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, parametrize


def recurrent(layer, x, lengths=None, h=None, c=None):
    state = h if c is None else (h, c.expand(*h.shape[:2], -1))
    if lengths is None:
        output, last = layer(x, state)
    else:
        packed, last = layer(nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False), state)
        output = nn.utils.rnn.pad_packed_sequence(packed, total_length=len(x))[0]
    return [output, *(last if isinstance(last, tuple) else [last])]


def plain(layer, x):
    return layer(x)


def separable():
    layer = nn.Sequential()
    layer.depthwise = nn.Conv2d(2, 4, 3, padding=1, groups=2, bias=False)
    layer.pointwise = nn.Conv2d(4, 3, 1)
    return layer


def encoder(**options):
    return nn.TransformerEncoderLayer(8, 2, 7, dropout=0, activation=F.silu, **options)


def decoder(**options):
    return nn.TransformerDecoderLayer(8, 2, 7, dropout=0, activation=F.silu, **options)


def later_steps(count):
    return torch.ones(count, count, dtype=bool).triu(1)


class LoRA(nn.Module):
    def __init__(self):
        super().__init__()
        self.lora_A, self.lora_B = nn.Parameter(torch.zeros(2, 5)), nn.Parameter(torch.zeros(3, 2))

    def forward(self, weight):
        return weight + 3 / 2 * self.lora_B @ self.lora_A


LAYERS = {
    "rnn": (nn.RNN(4, 6), recurrent),
    "rnn_relu_in_full": (nn.RNN(4, 6, 2, nonlinearity="relu", bidirectional=True), recurrent),
    "gru": (nn.GRU(4, 6), recurrent),
    "gru_without_bias": (nn.GRU(4, 6, bias=False, batch_first=True), recurrent),
    "gru_in_full": (nn.GRU(4, 6, 2, bidirectional=True), recurrent),
    "lstm": (nn.LSTM(4, 6), recurrent),
    "lstm_of_one_step": (nn.LSTM(4, 6, bias=False, bidirectional=True), recurrent),
    "lstm_in_full": (nn.LSTM(4, 6, 2, bidirectional=True), recurrent),
    "Linear": (nn.Linear(5, 3), plain),
    "Embedding": (nn.Embedding(4, 3), plain),
    "PReLU": (nn.PReLU(4), plain),
    "Conv1d": (nn.Conv1d(4, 2, 4, padding="same", padding_mode="reflect"), plain),
    "Conv3d": (nn.Conv3d(2, 3, 2), plain),
    "ConvTranspose2d": (nn.ConvTranspose2d(2, 3, 4, 2, 1), plain),
    "SeparableConv2d": (separable(), plain),
    "BatchNorm1d": (nn.BatchNorm1d(4, track_running_stats=False), plain),
    "LayerNorm": (nn.LayerNorm(9), plain),
    "RMSNorm": (nn.RMSNorm(9, 1e-6), plain),
    "GroupNorm": (nn.GroupNorm(2, 4), plain),
    "InstanceNorm": (nn.InstanceNorm1d(4, affine=True), plain),
    "RNNCell": (nn.RNNCell(4, 6), lambda cell, x, h: cell(x, cell(x, h))),
    "GRUCell": (nn.GRUCell(4, 6), lambda cell, x, h: [cell(x, h), cell(x)]),
    "LSTMCell": (nn.LSTMCell(4, 6), lambda cell, x, h: cell(x, (h, -h))),
    "MultiheadAttention": (
        nn.MultiheadAttention(4, 2, kdim=6, vdim=2),
        lambda layer, q, k, v, mask: layer(q, k, v, attn_mask=mask),
    ),
    "MultiheadAttention_packed": (nn.MultiheadAttention(4, 2), lambda layer, q, k: layer(q, k, k)[0]),
    "TransformerEncoderLayer": (
        encoder(batch_first=True),
        lambda layer, x, lengths: layer(x, src_key_padding_mask=torch.arange(5) >= lengths[:, None]),
    ),
    "TransformerEncoderLayer_causal": (
        encoder(norm_first=True),
        lambda layer, x: layer(x, torch.ones(5, 5, dtype=bool).triu(1)),
    ),
    "lstm_with_projections": (nn.LSTM(4, 6, 2, bidirectional=True, proj_size=3), recurrent),
    "EmbeddingBag": (nn.EmbeddingBag(4, 3, padding_idx=1), plain),
    "weight_norm": (parametrizations.weight_norm(nn.Linear(5, 3)), plain),
    "weight_norm_of_Conv1d": (parametrizations.weight_norm(nn.Conv1d(4, 2, 3), dim=2), plain),
    "spectral_norm": (parametrizations.spectral_norm(nn.ConvTranspose1d(4, 2, 3)).eval(), plain),
    "LoRA": (parametrize.register_parametrization(nn.Linear(5, 3), "weight", LoRA()), plain),
    "TransformerDecoderLayer": (
        decoder(batch_first=True),
        lambda layer, x, memory, lengths: layer(
            x, memory, later_steps(4), memory_key_padding_mask=torch.arange(5) >= lengths[:, None]
        ),
    ),
    "TransformerDecoderLayer_cached": (
        decoder(norm_first=True),
        lambda layer, first, second, memory: layer(torch.cat([first, second]), memory, later_steps(5)),
    ),
}
