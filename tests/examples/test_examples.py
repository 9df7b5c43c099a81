"""The examples that need no download."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import dmlx
from examples import llama, regression, simulation

EXAMPLES = Path(llama.__file__).parent


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ("quickstart.py", "both results match NumPy's"),
        ("regression.py", "intercept  7.00"),
        ("simulation.py", "mean 50.0"),
    ],
)
def test_script_runs_from_anywhere(script, text, tmp_path):
    environment = os.environ | {"DMLX_DEVICE": "cpu"}
    command = [sys.executable, EXAMPLES / script]
    assert text in subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)


def test_regression_matches_lstsq(device):
    random = np.random.default_rng(1)
    x = random.normal(5, 1, (200, 3))
    y = x @ [1, -2, 3] + random.normal(4, 1, 200)
    slopes, intercept, r_squared = regression.compile_fit(200, 3, device)(x, y)

    solution, [squares], *_ = np.linalg.lstsq(np.column_stack([x, np.ones(200)]), y)
    np.testing.assert_allclose([*slopes, intercept], solution, rtol=1e-4)
    assert r_squared == pytest.approx(1 - squares / (200 * y.var()), rel=1e-5)


def test_simulation_matches_numpy(device):
    expected = np.random.default_rng(2).uniform(0, 100, (9, 14))
    plate = simulation.Plate(expected.astype(np.float32), device)
    plate.advance(3)

    for _ in range(6):
        edged = np.pad(expected, 1, mode="edge")
        curvature = np.diff(edged, 2, axis=0)[:, 1:-1] + np.diff(edged, 2, axis=1)[1:-1]
        expected = expected + simulation.DIFFUSIVITY * curvature
    np.testing.assert_allclose(plate.state.numpy(), expected, rtol=1e-5)
    assert plate.read() == pytest.approx({"hottest": expected.max(), "mean": expected.mean()}, 1e-5)


TINY_LLAMA = {
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
    "tie_word_embeddings": True,
}


def tiny_llama_weights():
    layer = {"input_layernorm": (32,), "post_attention_layernorm": (32,)}
    layer |= {f"self_attn.{p}_proj": (16 if p in "kv" else 32, 32) for p in "qkvo"}
    layer |= {"mlp.gate_proj": (48, 32), "mlp.up_proj": (48, 32), "mlp.down_proj": (32, 48)}
    shapes = {f"layers.{i}.{name}": shape for i in range(2) for name, shape in layer.items()}
    shapes |= {"embed_tokens": (50, 32), "norm": (32,)}
    random = np.random.default_rng(3)
    return {name: random.normal(len(shape) == 1, 0.2, shape) for name, shape in shapes.items()}


def tiny_llama_logits(weights, tokens):
    """All positions at once, with no cache, and rotations as complex products."""

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[name]

    def heads(x, name):
        x = (x @ weights[name].T).reshape(len(tokens), -1, 8).swapaxes(0, 1)
        return x.repeat(4 // len(x), axis=0)

    turns = np.exp(1j * np.outer(range(len(tokens)), 100 ** -(np.arange(4) / 4)))
    x = weights["embed_tokens"][tokens]
    for layer in ("layers.0", "layers.1"):
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (heads(h, f"{layer}.self_attn.{part}_proj") for part in "qkv")
        q, k = ((y[..., :4] + 1j * y[..., 4:]) * turns for y in (q, k))
        powers = np.tril(np.exp((q @ k.conj().mT).real / np.sqrt(8)))
        mixed = (powers / powers.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        x = x + mixed @ weights[f"{layer}.self_attn.o_proj"].T
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (h @ weights[f"{layer}.mlp.{part}_proj"].T for part in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weights[f"{layer}.mlp.down_proj"].T
    return norm(x, "norm") @ weights["embed_tokens"].T


def test_cached_decoding_matches_a_full_pass(device, tmp_path):
    weights = tiny_llama_weights()
    checkpoint = {f"model.{name}.weight": value for name, value in weights.items()}
    safetensors.numpy.save_file(checkpoint, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(TINY_LLAMA))
    decoder = llama.Decoder(llama.read_checkpoint(tmp_path), 7, device)

    # The second prompt finds the first one's keys and values in the cache.
    for prompt in ([4, 41, 7, 19], [30]):
        answer = list(decoder.generate(prompt))
        expected = tiny_llama_logits(weights, prompt + answer[:-1])
        assert answer == expected[len(prompt) - 1 :].argmax(-1).tolist()
        np.testing.assert_allclose(decoder.logits.numpy(), expected[-1], atol=1e-4)
    with pytest.raises(ValueError, match="do not fit a context of 7"):
        decoder.read([0], 7)


def tiny_decoder(device, **options):
    arrays = {f"model.{name}.weight": value for name, value in tiny_llama_weights().items()}
    return llama.Decoder(llama.Checkpoint(TINY_LLAMA, arrays), 12, device, **options)


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("float16", 2e-2)])
def test_a_prompt_is_read_in_batches(device, monkeypatch, precision, tolerance):
    monkeypatch.setattr(llama, "BATCH", 4)
    decoder, prompt = tiny_decoder(device, precision=precision, every_logit=True), [*range(9, 20)]
    decoder.read(prompt, 0)
    expected = tiny_llama_logits(tiny_llama_weights(), prompt)
    np.testing.assert_allclose(decoder.logits.numpy(), expected[8:], atol=tolerance)


@pytest.mark.backends("cpu")
def test_sampling_follows_the_temperature(device):
    decoder = tiny_decoder(device)
    drawn = [next(decoder.generate([5], temperature=2, seed=seed)) for seed in range(2000)]
    odds = np.exp(tiny_llama_logits(tiny_llama_weights(), [5])[0] / 2)
    expected = 2000 * odds / odds.sum()
    # Chi-square with 49 degrees of freedom passes 90 about once in 3,000 times.
    assert ((np.bincount(drawn, minlength=50) - expected) ** 2 / expected).sum() < 90


def test_batches_spread_over_a_loopback_cluster():
    import psutil
    from dask.distributed import Client

    from examples import batch_inference

    random = np.random.default_rng(4)
    weights = random.standard_normal((6, 3), np.float32)
    batches = random.standard_normal((5, 4, 6), np.float32)
    graph = dmlx.Graph()
    program = graph.compile(graph.input("x", (4, 6), np.float32) @ weights, dmlx.Device("cpu"))

    with batch_inference.local_cluster(workers=2) as cluster, Client(cluster) as client:
        results = batch_inference.predict(client, program, list(batches))
        processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
        sockets = [socket for process in processes for socket in process.net_connections()]
    np.testing.assert_allclose(results, batches.reshape(20, 6) @ weights, atol=1e-5)
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
