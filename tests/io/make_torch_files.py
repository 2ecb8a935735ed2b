"""Writes the files in tests/io/torch with PyTorch, which the tests themselves do without. `./dev reference` runs it."""

import argparse
import collections
import json
from pathlib import Path

import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).with_name("torch")
DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def save_both(name, contents, **options):
    torch.save(contents, FOLDER / f"{name}.pt", **options)
    torch.save(contents, FOLDER / f"{name}_legacy.pt", _use_new_zipfile_serialization=False, **options)


def tensors():
    grid = torch.arange(12.0).reshape(3, 4)
    return {name: torch.arange(-2, 4).reshape(2, 3).to(getattr(torch, name)) for name in DTYPES} | {
        "grid": grid,
        "transposed": grid.T,
        "sliced": grid[1:, ::2],
        "expanded": grid[2].expand(2, 4),
        "scalar": torch.tensor(2.5),
        "empty": torch.zeros(0, 3),
        "channels_last": torch.arange(12.0).reshape(1, 3, 2, 2).contiguous(memory_format=torch.channels_last),
        "paramètre": torch.nn.Parameter(torch.ones(2)),
    }


def trained():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    model(torch.randn(5, 3)).exp().sum().backward()
    optimizer.step()
    return model.eval(), optimizer


def save_shards(state, extension, save):
    shard_of = {name: f"model-{name[0]}.{extension}" for name in state}
    for shard in set(shard_of.values()):
        save({name: each for name, each in state.items() if shard_of[name] == shard}, FOLDER / shard)
    index = {"metadata": {"total_size": sum(each.nbytes for each in state.values())}, "weight_map": shard_of}
    (FOLDER / f"model.{extension}.index.json").write_text(json.dumps(index, indent=2) + "\n")


def main():
    FOLDER.mkdir(exist_ok=True)
    save_both("tensors", tensors())
    save_both("protocol4", tensors(), pickle_protocol=4)
    save_file({name: each.clone().contiguous() for name, each in tensors().items()}, FOLDER / "tensors.safetensors")

    model, optimizer = trained()
    state = model.state_dict()
    save_both("model", state)
    inputs = torch.randn(4, 3)
    torch.save([inputs, model(inputs).detach()], FOLDER / "input_and_output.pt")
    wrapped = torch.nn.ModuleDict({"module": model}).state_dict()
    notes = {"epoch": -3, "best": 0.5, "name": "run", "seed": 2**70, "none": None}
    torch.save(notes | {"state_dict": wrapped, "optimizer": optimizer.state_dict()}, FOLDER / "checkpoint.pt")
    save_shards(state, "safetensors", save_file)
    save_shards(state, "bin", torch.save)

    lacking = {name: torch.ones(2).to(getattr(torch, name)) for name in ("float8_e4m3fn", "uint16", "uint32")}
    lacking |= {"complex64": torch.ones(2, dtype=torch.complex64), "axes": torch.ones([1] * 9)}
    save_both("lacking", {f"extra.{name}": each for name, each in lacking.items()} | state)
    save_file({f"extra.{name}": each for name, each in lacking.items()} | state, FOLDER / "lacking.safetensors")
    plain = [collections.Counter([30, 60]), torch.device("cpu"), torch.Size([2])]
    torch.save({"settings": plain, "weight": torch.ones(1)}, FOLDER / "plain_values.pt")
    torch.save(torch.nn.Linear(1, 1), FOLDER / "whole_module.pt")
    torch.save({"arguments": argparse.Namespace(lr=1), "weight": torch.ones(1)}, FOLDER / "namespace.pt")
    torch.save({"weight": torch.eye(2).to_sparse()}, FOLDER / "sparse.pt")
    torch.save({"weight": torch.tensor([1j]).conj().imag}, FOLDER / "negated.pt")
    torch.serialization.set_crc32_options(False)
    torch.save(torch.arange(3), FOLDER / "no_checksums.pt")


if __name__ == "__main__":
    main()
