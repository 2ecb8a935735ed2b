"""The inputs of each model's calls. No two calls of a model have the same shapes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Calls = Iterator[list[Any]]


def distinct(random: Any, count: int, *ranges: range) -> list[list[int]]:
    """`count` different choices of a size from each range."""
    lengths = [len(each) for each in ranges]
    choices = zip(*np.unravel_index(random.choice(np.prod(lengths), count, replace=False), lengths), strict=True)
    return [[each[index] for each, index in zip(ranges, choice, strict=True)] for choice in choices]


def normal(random: Any, *shape: int) -> Any:
    return random.standard_normal(shape, np.float32)


def sentences(random: Any) -> Calls:
    for shape in distinct(random, 24, range(1, 5), range(8, 129)):
        yield [random.integers(1000, 20000, shape), np.ones(shape, np.int64), np.zeros(shape, np.int64)]


def growing_cache(random: Any) -> Calls:
    first = int(random.integers(16, 128))
    for length in range(first, first + 24):
        past = [normal(random, 1, 12, length, 64) for _ in range(12)]
        yield [random.integers(50000, size=(1, 1)), np.ones((1, length + 1), np.int64), np.array([[length]]), *past]


def pages(random: Any) -> Calls:
    for height, width in distinct(random, 12, range(320, 737, 32), range(320, 737, 32)):
        yield [normal(random, 1, 3, height, width)]


def lines_of_text(random: Any) -> Calls:
    for count, width in distinct(random, 16, range(1, 7), range(160, 641, 8)):
        yield [normal(random, count, 3, 48, width)]


def phonemes(random: Any) -> Calls:
    for [length] in distinct(random, 10, range(20, 121)):
        # Without noise, both sides give the same sound.
        yield [random.integers(1, 130, (1, length)), np.array([length]), np.array([0, 1, 0], np.float32)]


def file_contents(random: Any) -> Calls:
    for [count] in distinct(random, 14, range(1, 17)):
        yield [random.integers(256, size=(count, 2048), dtype=np.int32)]


def photographs(random: Any) -> Calls:
    for height, width in distinct(random, 24, range(160, 321, 8), range(160, 321, 8)):
        yield [normal(random, 1, 3, height, width)]


def utterances(random: Any) -> Calls:
    for length, count in distinct(random, 24, range(50, 301), range(1, 5)):
        yield [normal(random, length, count, 80)]


def chunks(random: Any) -> Calls:
    for [length] in distinct(random, 32, range(1, 33)):
        yield [normal(random, length, 1, 40), normal(random, 2, 1, 128), normal(random, 2, 1, 128)]


CALLS: dict[str, Callable[[Any], Calls]] = {
    "minilm": sentences,
    "minilm_int8": sentences,
    "minilm_fp16": sentences,
    "distilgpt2": growing_cache,
    "ocr_detector": pages,
    "ocr_recognizer": lines_of_text,
    "piper": phonemes,
    "magika": file_contents,
    "mobilenet": photographs,
    "resnet50": photographs,
    "bidirectional_lstm": utterances,
    "streaming_lstm": chunks,
}
