"""NumPy's side of the tests of `.npy` files.

fixtures.py make FOLDER     writes the files that the tests read
fixtures.py check FOLDER    reads the files that the tests wrote
"""

import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

CODES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def sample(code: str) -> NDArray[Any]:
    """Six elements whose bytes differ, with the extremes of an integer type."""
    dtype = np.dtype("<" + code)
    values: list[Any]
    if dtype.kind == "b":
        values = [True, False, False, True, True, False]
    elif dtype.kind in "iu":
        values = [np.iinfo(dtype).min, 1, 2, 3, 100, np.iinfo(dtype).max]
    else:
        values = [-1.5, 0.0, 0.25, 3.0, 1000.0, np.inf]
        if dtype.kind == "c":
            values = [complex(value, place) for place, value in enumerate(values)]
    return np.array(values, dtype).reshape(2, 3)


def shared() -> dict[str, NDArray[Any]]:
    """The arrays that go both ways."""
    return {code: sample(code) for code in CODES} | {
        "rank0": np.array(2.5, "<f8"),
        "rank1": np.arange(3, dtype="<i4"),
        "rank6": np.arange(24, dtype="<i4").reshape(2, 1, 3, 1, 2, 2),
        "empty": np.zeros((2, 0, 3), "<f4"),
    }


def make(folder: Path) -> None:
    swapped = {f"{code}-big": sample(code).astype(">" + code) for code in CODES if code[1:] != "1"}
    others = {
        "fortran": np.asfortranarray(np.arange(120, dtype=">i2").reshape(2, 3, 4, 5)),
        "rank7": np.zeros((1,) * 7, "u1"),
        "objects": np.array([1, "a"], object),
        "strings": np.array(["abc"], "<U3"),
        "dates": np.array([0], "<M8[ns]"),
        "structured": np.zeros(1, [("x", "<f4"), ("y", "<i4", (2,))]),
    }
    for name, array in (shared() | swapped | others).items():
        np.save(folder / f"{name}.npy", array)
    for major in (2, 3):
        with open(folder / f"version{major}.npy", "wb") as file:
            np.lib.format.write_array(file, sample("f4"), version=(major, 0))
    np.savez(folder / "archive.npz", xs=sample("u1"))
    (folder / "list.pickle").write_bytes(pickle.dumps([1, 2], protocol=4))


def check(folder: Path) -> None:
    for name, want in shared().items():
        want = want.astype(want.dtype.newbyteorder("="))
        got = np.load(folder / f"{name}.npy")
        np.testing.assert_array_equal(got, want, err_msg=name, strict=True)
    print(f"NumPy {np.__version__} read {len(shared())} files that accel wrote")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["make", folder]:
            make(Path(folder))
        case ["check", folder]:
            check(Path(folder))
        case _:
            sys.exit(__doc__)
