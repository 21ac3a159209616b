"""Checks the extension against a framework: check.py numpy | torch | cuda."""

import importlib
import sys
from typing import Any

import numpy as np

extension: Any = importlib.import_module("accel_example")


def check(xp: Any, matrix: Any, to_numpy: Any) -> None:
    """`xp` is the framework's module, and `matrix` one of its tensors."""
    for view in (matrix, matrix.T, matrix[1::2, 3:], matrix[1:2], matrix[:0]):
        weights = np.exp(to_numpy(view).astype(np.float64))
        result = xp.from_dlpack(extension.softmax(view))
        want = weights / weights.sum(1, keepdims=True)
        np.testing.assert_allclose(to_numpy(result), want, rtol=1e-5)
        result += 1
    for wrong, error, words in (
        (matrix[0], ValueError, "not rank 2"),
        (matrix > 0, TypeError, "holds bool8, not f32"),
    ):
        with np.testing.assert_raises_regex(error, words):
            extension.softmax(wrong)
    held = sys.getrefcount(matrix)
    extension.softmax(matrix)
    assert sys.getrefcount(matrix) == held, "the tensor was never given back"


def check_streams(torch: Any) -> None:
    """Long work on other streams comes before and after the extension's."""
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    for size in range(4000, 4010):
        with torch.cuda.stream(producer):
            matrix = torch.full((size, 4096), float("nan"), device="cuda")
            torch.cuda._sleep(50_000_000)
            result = extension.softmax(matrix.fill_(1.0))
        with torch.cuda.stream(consumer):
            total = torch.from_dlpack(result).sum()
            assert abs(total.item() - size) < 1e-2, total


def main(kind: str) -> None:
    matrix = np.random.default_rng(1).standard_normal((6, 37), np.float32)
    if kind == "numpy":
        check(np, matrix, np.asarray)
        check(np, matrix[::-1, ::-1], np.asarray)
    else:
        torch = importlib.import_module("torch")
        device = {"torch": "cpu", "cuda": "cuda"}[kind]
        check(torch, torch.tensor(matrix, device=device), lambda own: own.cpu().numpy())
        if kind == "cuda":
            check_streams(torch)
    print(f"the extension works with {kind}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["numpy" | "torch" | "cuda" as kind]:
            main(kind)
        case _:
            sys.exit(__doc__)
