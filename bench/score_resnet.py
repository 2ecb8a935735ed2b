"""Scores an exported ResNet on Fashion-MNIST's test set with ONNX Runtime: score_resnet.py MODEL DATA_FOLDER."""

import gzip
import sys
from pathlib import Path

import numpy as np
import onnxruntime

model, folder = sys.argv[1], Path(sys.argv[2])
images = np.frombuffer(gzip.decompress((folder / "t10k-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
labels = np.frombuffer(gzip.decompress((folder / "t10k-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
session = onnxruntime.InferenceSession(model)
batches = np.array_split((images.reshape(-1, 1, 28, 28) / 255).astype(np.float32), 37)
logits = np.concatenate([session.run(["logits"], {"image": batch})[0] for batch in batches])
print(f"ONNX Runtime {onnxruntime.__version__}: {100 * np.mean(logits.argmax(1) == labels):.2f}%")
