"""The peers of the ordinary programs that have no array loop. `ordinary.py` says how to run it."""

import importlib
import math
from functools import partial
from typing import Any

from ordinary import Framework, Inputs, Peers, main
from timing import Array, Function, Shape

VOCABULARY = 50257


def ids(f: Framework, count: int) -> Array:
    # PyTorch takes labels only as 64-bit integers.
    return f.integers((count,), VOCABULARY, f.xp.int64 if f.name == "torch" else f.xp.int32)


def halves(f: Framework, shape: Shape, limit: float) -> Array:
    return f.cast(f.uniform(shape, -limit, limit), f.xp.bfloat16)


def scalar(f: Framework, value: float) -> Array:
    return f.xp.full_like(f.random(()), value)


def adam_inputs(f: Framework) -> list[Array]:
    shape = (f.size(1 << 26, 1 << 25),)
    return [f.uniform(shape), f.uniform(shape), f.uniform(shape), f.random(shape), scalar(f, 10)]


def tiny_matrices(f: Framework) -> list[Array]:
    return [f.uniform((f.size(1 << 22, 1 << 21), 4, 4)) for _ in range(2)]


INPUTS: Inputs = {
    "layer_norm": lambda f: [
        f.uniform((f.size(1 << 17, 1 << 16), 768)),
        f.uniform((768,)),
        f.uniform((768,)),
    ],
    "cross_entropy": lambda f: [
        f.uniform((f.size(4096, 2048), VOCABULARY), -8, 8),
        ids(f, f.size(4096, 2048)),
    ],
    "batch_norm": lambda f: [
        f.random((f.size(128, 64), 256, 56, 56)),
        f.uniform((256,)),
        f.uniform((256,)),
    ],
    "gelu_bias": lambda f: [halves(f, (f.size(32768, 16384), 4096), 4), halves(f, (4096,), 1)],
    "adam_step": adam_inputs,
    "embedding": lambda f: [f.uniform((VOCABULARY, 768)), ids(f, f.size(1 << 18, 1 << 17))],
    "attention": lambda f: [
        f.uniform((f.size(8, 1), f.size(16, 8), 1024, 64), -k, k) for k in (2, 2, 1)
    ],
    "mlp": lambda f: [
        halves(f, (f.size(16384, 512), 1024), 1),
        halves(f, (1024, 4096), 0.0625),
        halves(f, (4096,), 0.5),
        halves(f, (4096, 1024), 0.0625),
    ],
    "conv2d": lambda f: [f.uniform((f.size(32, 16), 64, 56, 56)), f.uniform((64, 64, 3, 3))],
    "matvec": lambda f: [f.uniform((f.size(16384, 12288), 16384)), f.uniform((16384,))],
    "min_plus": lambda f: [f.random((f.size(2048, 1024),) * 2) for _ in range(2)],
    "matmul_4x4": tiny_matrices,
    "matmul_4x4_fused": tiny_matrices,
    "cumsum_columns": lambda f: [f.uniform((f.size(16384, 8192), 8192))],
    "nhwc_to_nchw": lambda f: [f.uniform((f.size(128, 64), 112, 112, 64))],
    "resize": lambda f: [f.integers((f.size(4320, 1440), f.size(7680, 2560), 3), 256, f.xp.uint8)],
    # The volatility is an argument, so that no compiler can compute the result beforehand.
    "monte_carlo": lambda f: [scalar(f, 0.2)],
}


def paths(f: Framework) -> int:
    return f.size(1 << 28, 1 << 22)


def enlarged(extent: int) -> int:
    return extent * 8 // 5


def adam_step(xp: Any, p: Array, g: Array, m: Array, v: Array, t: Array) -> tuple[Array, ...]:
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g * g
    return p - m / (1 - 0.9**t) * 1e-3 / (xp.sqrt(v / (1 - 0.999**t)) + 1e-8), m, v


def portable(xp: Any) -> dict[str, Function]:
    """The workloads that read the same in both frameworks."""
    return {
        "adam_step": partial(adam_step, xp),
        "matvec": lambda m, x: m @ x,
        "matmul_4x4": lambda a, b: a @ b,
        "matmul_4x4_fused": lambda a, b: (a[:, :, :, None] * b[:, None]).sum(2),
        "cumsum_columns": lambda x: x.cumsum(0),
    }


def torch_peers(framework: Framework) -> Peers:
    torch, count = framework.xp, paths(framework)
    nn = torch.nn.functional

    def min_plus(a: Array, b: Array) -> Array:
        return (a[:, :, None] + b[None]).amin(1)

    def resize(x: Array) -> Array:
        target = enlarged(x.shape[0]), enlarged(x.shape[1])
        planes = x[None].permute(0, 3, 1, 2).float()
        y = nn.interpolate(planes, target, mode="bilinear", align_corners=False)
        return (y + 0.5).to(torch.uint8)[0].permute(1, 2, 0).contiguous()

    def monte_carlo(volatility: Array) -> Array:
        z = torch.randn(count, device=volatility.device)
        return (100 * (z * volatility + 0.03).exp() - 100).relu().mean()

    both: dict[str, Function] = portable(torch) | {
        "layer_norm": lambda x, g, b: nn.layer_norm(x, (768,), g, b, 1e-5),
        "cross_entropy": lambda x, y: nn.cross_entropy(x, y, reduction="none"),
        "batch_norm": lambda x, g, b: nn.batch_norm(x, None, None, g, b, training=True, eps=1e-5),
        "gelu_bias": lambda x, b: nn.gelu(x + b, approximate="tanh"),
        "embedding": lambda table, ids: nn.embedding(ids, table),
        "attention": lambda q, k, v: nn.scaled_dot_product_attention(q, k, v),
        "mlp": lambda x, w1, b, w2: torch.addmm(b, x, w1).relu() @ w2,
        "conv2d": lambda x, w: nn.conv2d(x, w, padding=1),
        "min_plus": min_plus,
        "nhwc_to_nchw": lambda x: x.permute(0, 3, 1, 2).contiguous(),
        "resize": resize,
        "monte_carlo": monte_carlo,
    }

    def min_plus_in_bands(a: Array, b: Array) -> Array:
        """Without the compiler the terms are stored, and all of them would take 32 GiB."""
        return torch.cat([min_plus(rows, b) for rows in a.split(128)])

    return {
        "torch": both | {"min_plus": min_plus_in_bands},
        "torch.compile": {name: torch.compile(f, dynamic=False) for name, f in both.items()},
    }


def jax_peers(framework: Framework) -> Peers:
    jax = importlib.import_module("jax")
    jnp, lax, f32 = jax.numpy, jax.lax, jax.numpy.float32

    def normalised(x: Array, axes: Shape) -> Array:
        return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)

    def cross_entropy(x: Array, labels: Array) -> Array:
        return jax.nn.logsumexp(x, 1) - jnp.take_along_axis(x, labels[:, None], 1)[:, 0]

    def batch_norm(x: Array, gain: Array, bias: Array) -> Array:
        return normalised(x, (0, 2, 3)) * gain[:, None, None] + bias[:, None, None]

    def gelu_bias(x: Array, bias: Array) -> Array:
        return jax.nn.gelu(x.astype(f32) + bias.astype(f32), approximate=True).astype(x.dtype)

    def attention(q: Array, k: Array, v: Array) -> Array:
        return jax.nn.softmax(jnp.einsum("bhqd,bhkd->bhqk", q, k) / math.sqrt(q.shape[3])) @ v

    def mlp(x: Array, w1: Array, bias: Array, w2: Array) -> Array:
        dot = partial(jnp.dot, precision="default")
        return dot(jax.nn.relu(dot(x, w1) + bias), w2)

    def resize(x: Array) -> Array:
        """`jax.image.resize` multiplies by dense matrices, which is far slower than gathers."""

        def source(extent: int) -> tuple[list[Array], Array]:
            at = (jnp.arange(enlarged(extent), dtype=f32) + 0.5) * (extent / enlarged(extent)) - 0.5
            low = jnp.floor(at)
            return [jnp.clip(low.astype(jnp.int32) + d, 0, extent - 1) for d in (0, 1)], at - low

        def mix(a: Array, b: Array, t: Array) -> Array:
            return a + (b - a) * t

        (ys, fy), ((left, right), fx) = source(x.shape[0]), source(x.shape[1])
        top, bottom = (
            mix(x[y][:, left].astype(f32), x[y][:, right].astype(f32), fx[:, None]) for y in ys
        )
        return (mix(top, bottom, fy[:, None, None]) + 0.5).astype(jnp.uint8)

    def monte_carlo(key: Array, volatility: Array) -> Array:
        z = jax.random.normal(key, (paths(framework),))
        return jax.nn.relu(100 * jnp.exp(z * volatility + 0.03) - 100).mean()

    traced: dict[str, Function] = portable(jnp) | {
        "layer_norm": lambda x, gain, bias: normalised(x, (1,)) * gain + bias,
        "cross_entropy": cross_entropy,
        "batch_norm": batch_norm,
        "gelu_bias": gelu_bias,
        "embedding": lambda table, ids: table[ids],
        "attention": attention,
        "mlp": mlp,
        "conv2d": lambda x, w: lax.conv_general_dilated(x, w, (1, 1), "SAME"),
        "min_plus": lambda a, b: (a[:, :, None] + b[None]).min(1),
        "nhwc_to_nchw": lambda x: x.transpose(0, 3, 1, 2),
        "resize": resize,
    }
    jitted = {name: jax.jit(f) for name, f in traced.items()}
    return {"jax": jitted | {"monte_carlo": partial(jax.jit(monte_carlo), jax.random.key(1))}}


if __name__ == "__main__":
    main(INPUTS, {"torch": torch_peers, "jax": jax_peers})
