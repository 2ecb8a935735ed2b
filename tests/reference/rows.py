"""What each row of tests/ops/table computes, in PyTorch: a function, or a module and how it is called."""

import math

import torch
import torch.nn.functional as F
from distribution_rows import DISTRIBUTIONS
from layer_rows import LAYERS
from sampling_rows import SAMPLING


def in_place(a, b):
    return ((a + b) * a + b - 1) / 2


def write_through_views(a, b):
    y = a * 2
    earlier_view = y.transpose(1, 2)
    y[:, 1] = b
    y[:, 1::2, 2:] = y[:, 1::2, 2:].clone() * y[:, :2, :4].clone()
    return earlier_view * y[:, 3].unsqueeze(2)


def checked(value, theirs):
    """PyTorch's losses pass no gradient to their weights, so those rows are spelled out, and checked against them."""
    if theirs.isfinite().all():
        torch.testing.assert_close(value, theirs)
    return value


def weighted_nll(logarithms, targets, weight, ignored=-100, smoothing=0.0):
    terms = logarithms * weight[:, None]
    losses = -(1 - smoothing) * terms.gather(1, targets[:, None])[:, 0]
    if smoothing:
        losses = losses - smoothing * terms.mean(1)
    counted = targets != ignored
    return losses.where(counted, 0).sum() / weight[targets].where(counted, 0).sum()


def weighted_cross_entropy(x, t, w):
    theirs = F.cross_entropy(x, t, w.detach(), ignore_index=1, label_smoothing=0.2)
    return checked(weighted_nll(x.log_softmax(1), t, w, 1, 0.2), theirs)


def weighted_bce_with_logits(x, y, weight, emphasis):
    y = y.sigmoid()
    theirs = F.binary_cross_entropy_with_logits(x, y, weight.detach(), pos_weight=emphasis.detach())
    return checked(-(weight * (emphasis * y * F.logsigmoid(x) + (1 - y) * F.logsigmoid(-x))).mean(), theirs)


def weighted_bce(x, y, weight, _):
    """PyTorch refuses NaN, which Spool passes on, and its gradient for the target forgets the limit of -100."""
    p, y = x.sigmoid(), y.sigmoid()
    theirs = F.binary_cross_entropy(p.nan_to_num(), y.detach().nan_to_num(), reduction="none")
    slope = (-p).log1p().clamp_min(-100) - p.log().clamp_min(-100)
    return ((theirs * (y.detach() * 0 + 1) + (y - y.detach()) * slope.detach()) * weight).mean()


def clamp(x, low, high):
    """On a bound, Spool passes the gradient to `x`. Any share is a subgradient, and PyTorch's has changed over time."""
    raised = low.where((x < low) | low.isnan(), x)
    result = high.where((high < raised) | high.isnan() & ~raised.isnan(), raised)
    torch.testing.assert_close(result, x.clamp(low, high), equal_nan=True)
    return result


def power(a, b):
    """The derivative at a subnormal base overflows f32 on the way, in PyTorch as in Spool."""
    has_subnormals = ((a != 0) & (a.abs() < torch.finfo(torch.float32).tiny)).any()
    return (a.float() ** b.float()).double() if has_subnormals else a**b


def unwrapped(x):
    """PyTorch wraps a number into an integer tensor's range, so that no u8 is above -1. Spool takes it as it is."""
    return x if x.is_floating_point() else x.long()


def clamp_one_side(x):
    wide = unwrapped(x)
    return (torch.where(wide < -1, -1, wide) * torch.where(wide > 1, 1, wide)).to(x.dtype)


def nearest(x, size):
    """PyTorch resizes no signed integers, so it resizes their positions."""
    return x.flatten()[F.interpolate(torch.arange(x.numel()).double().reshape(x.shape), size).long()]


def stably_sorted(x, axis=-1, descending=False):
    return x.sort(dim=axis, descending=descending, stable=True)


def dilated_average(x):
    def sums(images):
        return F.conv2d(images, images.new_ones(4, 1, 2, 3), stride=2, padding=1, dilation=2, groups=4)

    return sums(x) / sums(torch.ones_like(x))


SAME_NAME = """
abs square floor relu exp log sqrt sin cos tanh sigmoid add subtract multiply divide maximum remainder atan sinh
cosh asinh expm1 erf log1p log2 log10 rsqrt reciprocal ceil trunc round atan2 logaddexp xlogy fmod
"""

ELEMENTWISE = {
    **{name: getattr(torch, name) for name in SAME_NAME.split()},
    **{name: lambda x, name=name: getattr(torch, name)(x / 2) for name in ("tan", "asin", "acos", "atanh")},
    **{name: lambda x, name=name: getattr(F, name)(x * 5) for name in ("relu6", "hardswish")},
    **{
        name: getattr(F, name)
        for name in ("selu", "silu", "mish", "softsign", "logsigmoid", "hardtanh", "gelu", "prelu", "glu")
    },
    "hardsigmoid": lambda x: F.hardsigmoid(x * 5),
    "negate": torch.neg,
    "sign": lambda x: x.sign().where(~x.isnan(), x.detach()),  # NaN passes through; PyTorch makes it 0.
    "clamp": clamp,
    "pow": power,
    "with_numbers": lambda x: (2 - x * 3 + 1 / x) / 4,
    "pow_with_numbers": lambda x: x**2 + x**1.5 + 2**x,
    "pow_of_integers": lambda a, b: [(a - 4) ** (b - 3), a**39, 3**b],
    "minimum": lambda a, b: torch.minimum(a, b) + torch.minimum(a, a.new_ones(())),
    "floor_divide": lambda a, b: torch.div(a, b, rounding_mode="floor"),
    "compare": lambda a, b: [a == b, a != b, a < b, a <= 0, b < 0, a >= b],
    "where": lambda a, b: torch.where(a > 0, a * 2, b),
    "in_place": in_place,
    "copy_in_place": lambda a, b: (a * b).copy_(b) + torch.full_like(a, 2),
    "cast": torch.clone,
    "lgamma": torch.lgamma,
    "digamma": lambda x: torch.digamma(x / 2),
    "isclose": lambda a, b: [torch.isclose(a, b, 0.5, 0.25), torch.isclose(a, b, equal_nan=True)],
    "acosh": lambda x: torch.acosh(x + 1),
    "lerp": lambda a, b: torch.lerp(a, b, b.sigmoid()),
    "clamp_one_side": clamp_one_side,
    "masked_fill": lambda a, b: (a + b).masked_fill(b > 0, 3),
    "nan_to_num": lambda x: torch.where(x > 0, x, math.nan).nan_to_num(2, torch.finfo(torch.float32).max),
    "logic": lambda a, b: [
        (a > 0) & (b > 0),
        (a > 0) | (b > 1),
        torch.logical_xor(a > 0, b),
        ~(a > 0),
        ~(a > 0) | (b > 0),
    ],
    "finiteness": lambda x: [x.log().isnan(), (1 / x.float().relu()).isinf(), x.log().isfinite()],
    "bitwise": lambda a, b: [a & b, a | b, a ^ b, ~a],
    "write_through_views": write_through_views,
    "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
    "elu": lambda x: F.elu(x, 0.7),
    "celu": lambda x: F.celu(x, 0.7),
    "softplus": lambda x: F.softplus(x) + F.softplus(x, 3),
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "activations_of_later_opsets": lambda x: F.gelu(x) + F.gelu(x, approximate="tanh") * F.mish(x),
}

SHAPES = {
    "reshape": lambda x: x.reshape(-1, 12),
    "flatten": lambda x: x.flatten(0, 1),
    "flatten_trailing": lambda x: x.flatten(1),
    "permute": lambda x: x.permute(2, 0, 1),
    "transpose": lambda x: x.transpose(-1, 1).flatten(1),
    "expand": lambda x: x.expand(2, -1, 4, 6),
    "squeeze": lambda x: x.squeeze(1).unsqueeze(-1),
    "slice": lambda x: x[..., 1:-1:2] * x[..., -2:],
    "select": lambda x: x[:, -1] * x[:, 1],
    "cat": lambda a, b: torch.cat([a, b, a], 1),
    "stack": lambda *x: torch.stack(x, -1),
    "split": lambda x: x.split(4, 2),
    "chunk": lambda x: x.chunk(3, 2)[1],
    "unbind": lambda x: x.unbind(1),
    "index_select": lambda x, i: x.index_select(1, i),
    "embedding": F.embedding,
    "gather": lambda x, i: x.gather(1, i),
    "creation": lambda x: x + 2 + torch.arange(6, dtype=x.dtype),
    "split_with_sizes": lambda x: x.split([1, 3, 2], 2),
    "pad": lambda x: F.pad(x, (2, -1, 0, 3), value=2),
    **{f"pad_{mode}": lambda x, mode=mode: F.pad(x, (2, 3), mode) for mode in ("reflect", "replicate", "circular")},
    "tile": lambda x: x.tile(2, 1, 3, 2),
    "repeat_interleave": lambda x: x.repeat_interleave(3, 1),
    "flip": lambda x: x.flip(0, 2),
    "roll": lambda x: x.roll(2, 1) + x.roll(-7, 2),
    "triangles": lambda x: x.tril(1) + 2 * x.triu(-1),
    "diagonal": lambda x: x.diagonal(0, 1, 2),
    "pixel_shuffle": lambda x: F.pixel_shuffle(x, 2),
    "pixel_unshuffle": lambda x: F.pixel_unshuffle(x, 2),
    "gather_a_part": lambda x, i: x.gather(1, i),
    "index": lambda x, i, j: x[i, j],
    "scatter": lambda x, i, source: x.scatter(1, torch.cat([i, (i + 2) % 7], 1), source),
    "scatter_a_number": lambda x, i: x.scatter(1, i, 2),
    "scatter_add": lambda x, i, source: x.scatter_add(1, i, source),
    "index_add": lambda x, i, source: x.index_add(1, i, source),
    "index_copy": lambda x, i, source: x.index_copy(1, i, source),
    "one_hot": lambda i: F.one_hot(i, 5),
    "masked_select": lambda x: x[x > 0],
    "nonzero": lambda x: (x > 0).nonzero(),
    "ranges": lambda x: x * torch.eye(4) + torch.linspace(-1, 2, 4) + torch.arange(1, -1, -0.5),
}

REDUCTIONS = {
    "sum": torch.sum,
    "sum_leading": lambda x: x.sum(0),
    "sum_apart": lambda x: x.sum((0, 2), keepdim=True),
    "sum_nothing": torch.clone,
    "mean": lambda x: x.mean(1) + x.mean((-1, 1)).unsqueeze(1),
    "max": lambda x: x.amax(-1),
    "min": lambda x: x.amin((0, 1)) + x.amin(),
    "argmax": lambda x: x.argmax(1),
    "argmin": lambda x: x.argmin(-1, keepdim=True),
    "var": lambda x: x.var((1, 2)),
    "var_over_batch": lambda x: x.var((0, 1), correction=0),
    "softmax": lambda x: x.softmax(1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "prod": lambda x: x.flatten(1).prod(1),
    "any_and_all": lambda x: [(x > 1).any(1), (unwrapped(x) > -1).all((0, 1)), (x > 9).any()],
    "stddev": lambda x: x.std((1, 2)),
    "logsumexp": lambda x: x.logsumexp(1),
    "norms": lambda x: [x.norm(2, 1), x.norm(1, 2), x.norm(3, 2, keepdim=True), x.norm(math.inf, 1)],
    "normalize": F.normalize,
    "cumsum": lambda x: x.cumsum(1) + x.cumsum(-1),
    "sort": lambda x: stably_sorted(x, 1).values * stably_sorted(x, descending=True).values,
    "argsort": lambda x: stably_sorted(x).indices,
    # PyTorch's topk picks any among equal values, and Spool's the first.
    "topk": lambda x: (stably_sorted(x, descending=True).values + stably_sorted(x).values)[:, :2],
    "median": lambda x: x.median(1).values + x.median(-1, keepdim=True).values[:, 0],
    "median_position": lambda x: x.median(2).indices,
    "median_of_all": torch.median,
    "argmax_of_all": lambda x: x.argmax() - x.argmin(),
    "searchsorted": lambda a, b: (
        torch.searchsorted(a.sort().values, b) + torch.searchsorted(a.sort().values, a, right=True)[:, 6:]
    ),
}

LOSSES = {
    "cross_entropy": F.cross_entropy,
    "cross_entropy_of_many_classes": lambda x, t: F.cross_entropy(x, t, reduction="sum"),
    "cross_entropy_with_options": lambda x, t: F.cross_entropy(
        x, t, ignore_index=1, reduction="none", label_smoothing=0.1
    ),
    "cross_entropy_with_probabilities": lambda x, t: F.cross_entropy(x, t, label_smoothing=0.1),
    "cross_entropy_with_weights": weighted_cross_entropy,
    "cross_entropy_with_weighted_probabilities": lambda x, t, w: F.cross_entropy(x, t, w, label_smoothing=0.1),
    "nll_loss": lambda x, t, w: checked(weighted_nll(x, t, w), F.nll_loss(x, t, w.detach())),
    "mse_loss": F.mse_loss,
    "l1_loss": lambda x, y: F.l1_loss(x, y, reduction="sum"),
    "huber_loss": lambda x, y: F.huber_loss(x, y, delta=0.7),
    "smooth_l1_loss": lambda x, y: F.smooth_l1_loss(x, y, reduction="none", beta=0.7),
    "binary_cross_entropy": weighted_bce,
    "binary_cross_entropy_with_logits": weighted_bce_with_logits,
    "kl_div": lambda x, y: F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
    "kl_div_of_logarithms": lambda x, y: F.kl_div(x, y, reduction="none", log_target=True).mean(),
    "ctc_loss": lambda x, t, frames, lengths: F.ctc_loss(x.log_softmax(2), t + 1, frames + 6, lengths - 1),
}

NETWORKS = {
    **dict.fromkeys(("matmul", "matmul_over_batch", "matmul_batched"), torch.matmul),
    **dict.fromkeys(("linear", "linear_3d", "linear_to_one"), F.linear),
    "matmul_vectors": lambda v, m: v @ m @ v,
    "batch_norm_training": lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
    "batch_norm_plain": lambda x: F.batch_norm(x, None, None, training=True),
    "batch_norm_eval": lambda x, mean, var, w, b: checked(
        ((x.movedim(1, -1) - mean) / (var + 1e-5).sqrt() * w + b).movedim(-1, 1),
        F.batch_norm(x, mean.detach(), var.detach(), w, b),
    ),
    "einsum_product": lambda *x: torch.einsum("bij,bkj,kl->lbi", *x),
    "einsum_implicit": lambda *x: torch.einsum("...ii,j", *x),
    "layer_norm": lambda x, w, b: F.layer_norm(x, (4, 5), w, b),
    "layer_norm_plain": lambda x: F.layer_norm(x, (19,)),
    "rms_norm": lambda x, w: F.rms_norm(x, (19,), w, 1e-5),
    "group_norm": lambda x, w, b: F.group_norm(x, 2, w, b),
    "instance_norm": lambda x, b: F.instance_norm(x, weight=torch.ones_like(b), bias=b),
    "attention": F.scaled_dot_product_attention,
    "attention_causal": lambda *x: F.scaled_dot_product_attention(*x, is_causal=True, scale=0.3),
    "attention_masked": lambda q, k, v, mask: F.scaled_dot_product_attention(q, k, v, mask.tril(-1) > 0),
    "attention_with_bias": F.scaled_dot_product_attention,
}

SPATIAL = {
    "conv1d": lambda *x: F.conv1d(*x, stride=2, padding=1, groups=2),
    "conv2d": lambda *x: F.conv2d(*x, padding=1),
    "conv2d_uneven": lambda *x: F.conv2d(*x, stride=(2, 3), padding=(2, 0), dilation=(2, 1), groups=2),
    "conv2d_depthwise": lambda *x: F.conv2d(*x, groups=4),
    "conv2d_pointwise": lambda *x: F.conv2d(*x, stride=2),
    "conv2d_one_channel": F.conv2d,
    "conv2d_same": lambda *x: F.conv2d(*x, padding="same"),
    "conv2d_same_with_stride": lambda x, w: F.conv2d(F.pad(x, (1, 2, 0, 1)), w, stride=2),
    "conv2d_uneven_padding": lambda x, w: F.conv2d(F.pad(x, (0, 3, 2, 1)), w, stride=(2, 1)),
    "conv3d": lambda *x: F.conv3d(*x, stride=(2, 1, 2), padding=1, dilation=(2, 1, 1), groups=2),
    "conv_transpose1d": lambda *x: F.conv_transpose1d(*x, stride=2, output_padding=1),
    "conv_transpose2d": lambda *x: F.conv_transpose2d(*x, (2, 3), 1, (1, 2), 2, (1, 2)),
    "conv_transpose3d": lambda *x: F.conv_transpose3d(*x, None, 2, (1, 0, 1), (1, 0, 0), 2),
    "max_pool1d": lambda x: F.max_pool2d(F.pad(x, (0, 2), "replicate").unsqueeze(2), (1, 3), 2).squeeze(2),
    "max_pool2d": lambda x: F.max_pool2d(x, 3, 2, 1),
    "max_pool2d_uneven": lambda x: F.max_pool2d(x, (2, 3), 2, dilation=(3, 1), ceil_mode=True),
    "max_pool3d": lambda x: F.max_pool3d(x, (2, 3, 2), 2, (1, 1, 0)),
    "avg_pool1d": lambda x: F.avg_pool1d(x, 2, ceil_mode=True),
    "avg_pool2d": lambda x: F.avg_pool2d(x, 3, 2, 1),
    "avg_pool2d_uneven": lambda x: F.avg_pool2d(x, (4, 2), 2, (1, 0), ceil_mode=True, count_include_pad=False),
    "avg_pool2d_dilated": dilated_average,
    "avg_pool3d": lambda x: F.avg_pool3d(x, 3, 2, 1, count_include_pad=False),
    "lp_pool1d": lambda x: F.lp_pool1d(x, 4, 3, 2),
    "lp_pool2d": lambda x: F.lp_pool2d(x, 2, 2),
    "lp_pool3d": lambda x: F.lp_pool3d(x, 2, 2),
    "global_avg_pool2d": lambda x: F.adaptive_avg_pool2d(x, 1),
    "adaptive_avg_pool1d": lambda x: F.adaptive_avg_pool1d(x, 4),
    "adaptive_avg_pool2d": lambda x: F.adaptive_avg_pool2d(x, (3, 7)),
    "adaptive_avg_pool2d_uneven": lambda x: F.adaptive_avg_pool2d(x, (4, 10)),
    "adaptive_avg_pool3d": lambda x: F.adaptive_avg_pool3d(x, (2, 3, 2)),
    "adaptive_max_pool1d": lambda x: F.adaptive_max_pool1d(x, 1),
    "adaptive_max_pool2d": lambda x: F.adaptive_max_pool2d(x, (4, 3)),
    "adaptive_max_pool3d": lambda x: F.adaptive_max_pool3d(x, (5, 2, 2)),
    "nearest": lambda x: nearest(x, (7, 3)),
    "nearest_exact": lambda x: F.interpolate(x, scale_factor=1.5, mode="nearest-exact"),
    "bilinear": lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear"),
    "trilinear": lambda x: F.interpolate(x, (3, 6, 2), mode="trilinear", align_corners=True),
    "bicubic": lambda x: F.interpolate(x, (7, 3), mode="bicubic"),
    "antialiased": lambda x: [
        F.interpolate(x, (4, 3), mode="bilinear", antialias=True),
        F.interpolate(x, (2, 8), mode="bicubic", antialias=True),
    ],
}

ROWS = ELEMENTWISE | SHAPES | REDUCTIONS | LOSSES | NETWORKS | SPATIAL | LAYERS | SAMPLING | DISTRIBUTIONS
