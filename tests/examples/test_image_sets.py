"""train_resnet on CIFAR's files and on folders of images, with other models of the zoo."""

import csv
import re

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from programs import run

COLOURS = np.uint8([[200, 20, 20], [20, 20, 200]])


def coloured(count, side):
    labels = np.arange(count) % 2
    noise = np.random.default_rng(count).integers(0, 50, (count, 3, side, side), np.uint8)
    return noise + COLOURS[labels, :, None, None], labels


def write_cifar(folder, names, count, label_bytes=1):
    images, labels = coloured(count, 32)
    for name in names:
        (folder / name).write_bytes(
            np.uint8(np.column_stack([labels] * label_bytes + [images.reshape(count, -1)])).tobytes()
        )


def write_folders(folder, count):
    for index, (image, label) in enumerate(zip(*coloured(count, 24), strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)[index % 5 :]).save(folder / str(label) / f"{index}.png")


def train(folder, *flags):
    result = run("train_resnet", *flags, cwd=folder)
    assert result.returncode == 0, result.stderr
    return result.stdout


def logits_of(folder, images):
    return onnxruntime.InferenceSession(folder / "resnet.onnx").run(None, {"image": np.float32(images / 255)})[0]


def test_cifar_10_is_augmented_and_logged(tmp_path):
    write_cifar(tmp_path, [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"], 8)
    flags = ["--data", ".", "--batch", 8, "--lr", 0.02]
    output = train(tmp_path, *flags, "--epochs", 10, "--logdir", "logs")
    assert "40 images of [3, 32, 32] in 10 classes" in output
    images, labels = coloured(6, 32)
    assert (logits_of(tmp_path, images).argmax(1) == labels).all()
    with open(tmp_path / "logs/scalars.csv", newline="") as file:
        logged = [f"{float(row['value']):.2f}" for row in csv.DictReader(file) if row["tag"] == "validation accuracy"]
    assert logged == re.findall(r"test accuracy: (.*)%", output)

    def model_with(augment):
        train(tmp_path, *flags, "--epochs", 1, "--augment", augment)
        return (tmp_path / "resnet.onnx").read_bytes()

    assert model_with("none") != model_with("crop") != model_with("crop-flip") == model_with("auto")


def test_cifar_100_with_a_last_batch_of_one(tmp_path):
    write_cifar(tmp_path, ["train.bin", "test.bin"], 5, label_bytes=2)
    train(tmp_path, "--data", ".", "--model", "mobilenet-v2", "--batch", 4, "--epochs", 1, "--lr", 0.001)
    assert logits_of(tmp_path, coloured(3, 32)[0]).shape == (3, 100)


def test_a_folder_of_images(tmp_path):
    write_folders(tmp_path / "train", 40)
    write_folders(tmp_path / "val", 6)
    flags = ["--size", 16, "--batch", 8, "--lr", 0.02, "--epochs", 10]
    output = train(tmp_path, "--data", "train", "--validation", "val", *flags)
    assert re.findall(r"validation accuracy: (.*)%", output)[-1] == "100.00"
    images, labels = coloured(4, 16)
    assert (logits_of(tmp_path, images).argmax(1) == labels).all()
    assert "32 images of [3, 32, 32] in 2 classes" in train(tmp_path, "--data", "train", "--epochs", 1)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["data_batch_1.bin"], "data_batch_2.bin: No such file"),
        (["data_batch_1"], "get the binary version"),
        (["train/cat/a.png", "val/cat/a.png"], "--validation"),
    ],
)
def test_a_wrong_folder_is_named(tmp_path, files, cause):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write_cifar(tmp_path, [name], 1)
    result = run("train_resnet", "--data", ".", cwd=tmp_path)
    assert result.returncode == 1
    assert cause in result.stderr
