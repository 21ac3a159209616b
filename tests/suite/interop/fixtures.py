"""The other tools' side of the tests of Arrow and safetensors.

fixtures.py make            writes the files that the tests read; this also needs Polars
fixtures.py check FOLDER    reads the files that the tests wrote
"""

import datetime
import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
pa: Any = importlib.import_module("pyarrow")


def trips() -> Any:
    """A table with nulls, strings, times and a struct."""
    days = [datetime.date(1970, 1, 1) + datetime.timedelta(k) for k in range(5)]
    stop = pa.struct([("city", pa.string()), ("x", pa.float64())])
    stops = [{"city": "Oslo", "x": 0.5}, None, {"city": None, "x": 2.0}]
    stops += [{"city": "Lima", "x": -1.0}, None]
    return pa.table(
        {
            "id": pa.array([1, 2, 3, 4, 2**64 - 1], pa.uint64()),
            "fare": pa.array([1.5, None, 3.0, None, 5.0], pa.float32()),
            "paid": [True, False, None, True, True],
            "day": days,
            "at": pa.array([0, 1, 2, 3, -4], pa.timestamp("us", "UTC")),
            "kind": pa.array(["bus", "tram", "bus", "färja", "tram"]).dictionary_encode(),
            "note": ["a note that is longer than twelve bytes", None, "", "ö", "x"],
            "stop": pa.array(stops, stop),
        }
    )


def tensors() -> dict[str, NDArray[Any]]:
    """A tensor of each type that needs no feature, and of the odd shapes."""
    codes = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]
    plain = {code: np.array([[0, 1, 1], [1, 0, 1]]).astype(code) for code in codes}
    return plain | {"scalar": np.array(2.5, "f4"), "empty": np.zeros((2, 0), "i4")}


def orders() -> Any:
    """The sample of the `query` application."""
    random, rows = np.random.default_rng(1), 500
    status = random.choice(["Open", "Delivered", "Returned"], rows, p=[0.1, 0.8, 0.1])
    price = random.integers(100, 20_000, rows)
    return pa.table(
        {
            "customer": random.integers(0, 40, rows),
            "region": random.choice(["North", "East", "South", "West"], rows),
            "status": status,
            "days": pa.array(random.integers(1, 11, rows), mask=status != "Delivered"),
            "refund": pa.array(price // 2, mask=status != "Returned"),
            "price": price,
            "percent_off": pa.array(random.integers(5, 31, rows), mask=random.random(rows) < 0.75),
        }
    )


def small_gpt2() -> dict[str, NDArray[Any]]:
    """Random weights for two layers with two heads, some tokens, and the logits after each."""
    sys.path.append(str(ROOT / "applications/gpt2"))
    random, tokens = np.random.default_rng(2), [k * 7 % 41 for k in range(12)]
    shapes: dict[str, list[int]] = {"wte.weight": [41, 8], "wpe.weight": [64, 8]}
    layer = {"ln_1": [8], "attn.c_attn": [8, 24], "attn.c_proj": [8, 8], "ln_2": [8]}
    layer |= {"mlp.c_fc": [8, 32], "mlp.c_proj": [32, 8]}
    parts = {f"h.{k}.{name}": shape for k in range(2) for name, shape in layer.items()}
    for name, shape in (parts | {"ln_f": [8]}).items():
        shapes |= {name + ".weight": shape, name + ".bias": shape[-1:]}
    weights = {name: random.standard_normal(shape, "f4") / 2 for name, shape in shapes.items()}
    wide = {name: own.astype("f8") for name, own in weights.items()}
    logits = importlib.import_module("reference").forward(wide, 2, tokens)
    return weights | {"tokens": np.array(tokens), "logits": logits}


def make() -> None:
    folder, table = HERE / "fixtures", trips()
    with pa.ipc.new_file(folder / "pyarrow.arrow", table.schema) as file:
        file.write_table(table, max_chunksize=2)
    importlib.import_module("polars").from_arrow(table).write_ipc(folder / "polars.arrow")
    parquet = importlib.import_module("pyarrow.parquet")
    parquet.write_table(orders(), ROOT / "examples/query/orders.parquet", row_group_size=200)
    others = {"f2": np.array([0.5], "f2"), "c8": np.array([1 + 2j], "c8")}
    save_file(tensors() | others, folder / "tensors.safetensors", {"made by": "NumPy"})
    save_file(small_gpt2(), folder / "gpt2.safetensors")


def check(folder: Path) -> None:
    table = pa.ipc.open_file(folder / "trips.arrow").read_all()
    table.validate(full=True)
    for name, want in zip(trips().column_names, trips().columns, strict=True):
        assert table[name].cast(want.type).to_pylist() == want.to_pylist(), name
    found = load_file(folder / "tensors.safetensors")
    for name, tensor in tensors().items():
        np.testing.assert_array_equal(found[name], tensor, err_msg=name, strict=True)
    print(f"pyarrow {pa.__version__} and safetensors read the files that accel wrote")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["make"]:
            make()
        case ["check", folder]:
            check(Path(folder))
        case _:
            sys.exit(__doc__)
