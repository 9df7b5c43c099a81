"""Builds a small network, runs it on the best device there is, and checks it against NumPy."""

import numpy as np

import dmlx

for info in dmlx.devices():
    print(f"found {info.id}: {info.name}")
device = dmlx.Device()
print(f"using {device.info.id}")

random = np.random.default_rng(0)
w1 = random.standard_normal((784, 128), np.float32) / 28
w2 = random.standard_normal((128, 10), np.float32) / 11
batch = random.standard_normal((8, 784), np.float32)

# Describe the computation once, compile it, then call it with NumPy arrays.
graph = dmlx.Graph()
x = graph.input("x", (8, 784), np.float32)
program = graph.compile(dmlx.softmax(dmlx.relu(x @ w1) @ w2, axis=-1), device=device)
probabilities = program(batch)
print("classes:", probabilities.argmax(axis=1))

powers = np.exp(np.maximum(batch @ w1, 0) @ w2)
np.testing.assert_allclose(probabilities, powers / powers.sum(axis=1, keepdims=True), rtol=1e-4)


# Or let dmlx trace a function written for NumPy, and fuse it into one kernel.
def ripple(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.cos(np.sin(a)) * b + a * a


fast_ripple = dmlx.jit(ripple, device=device)
np.testing.assert_allclose(fast_ripple(batch, batch), ripple(batch, batch), atol=1e-4)
print("both results match NumPy's")
