"""GPT-2's forward pass in NumPy, to check the application against.

reference.py MODEL_FOLDER LOGITS_FILE    compares the logits that `gpt2 --logits` saved
"""

import json
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

Floats = NDArray[np.float64]


def forward(weights: dict[str, Floats], heads: int, tokens: list[int]) -> Floats:
    """The logits after each token, from the whole sequence at once and with no cache."""

    def norm(x: Floats, name: str) -> Floats:
        scaled: Floats = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return scaled * weights[name + ".weight"] + weights[name + ".bias"]

    def linear(x: Floats, name: str) -> Floats:
        return x @ weights[name + ".weight"] + weights[name + ".bias"]

    count = len(tokens)
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][:count]
    for layer in (f"h.{k}." for k in range(sum(n.endswith("ln_1.bias") for n in weights))):
        mixed = linear(norm(x, layer + "ln_1"), layer + "attn.c_attn")
        query, key, value = mixed.reshape(count, 3, heads, -1).transpose(1, 2, 0, 3)
        scores = query @ key.transpose(0, 2, 1) / np.sqrt(key.shape[-1])
        scores = np.where(np.tri(count, dtype=bool), scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        attended = shares / shares.sum(-1, keepdims=True) @ value
        x = x + linear(attended.transpose(1, 0, 2).reshape(count, -1), layer + "attn.c_proj")
        h = linear(norm(x, layer + "ln_2"), layer + "mlp.c_fc")
        h = 0.5 * h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
        x = x + linear(h, layer + "mlp.c_proj")
    return norm(x, "ln_f") @ weights["wte.weight"].T


def compare(folder: Path, saved: Path) -> None:
    stored = load_file(folder / "model.safetensors").items()
    weights = {name.removeprefix("transformer."): own.astype(np.float64) for name, own in stored}
    heads = json.loads((folder / "config.json").read_bytes())["n_head"]
    found = load_file(saved)
    error = np.abs(forward(weights, heads, found["tokens"].tolist())[-1] - found["logits"]).max()
    print(f"the logits differ by at most {error:.1e}")
    sys.exit(not error < 1e-3)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [folder, saved]:
            compare(Path(folder), Path(saved))
        case _:
            sys.exit(__doc__)
