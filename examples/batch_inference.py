"""Spreads batches over the processes of a Dask cluster.

A Program pickles as its graph, and each worker compiles it for its own device. Pickles are for
transport between equal versions of dmlx, not for storage. A Dask cluster runs whatever it is sent,
so this one listens on the loopback address only.
"""

import numpy as np
from dask.distributed import Client, LocalCluster

import dmlx

LOOPBACK = "127.0.0.1"


def local_cluster(workers: int) -> LocalCluster:
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
    )


def predict(client: Client, program: dmlx.Program, batches: list[np.ndarray]) -> np.ndarray:
    # Sent ahead, the program is compiled once for each worker instead of once for each batch.
    [remote] = client.scatter([program], broadcast=True, hash=False)
    futures = [client.submit(dmlx.Program.__call__, remote, batch) for batch in batches]
    return np.concatenate(client.gather(futures))


def main() -> None:
    random = np.random.default_rng(0)
    weights = random.standard_normal((256, 10), np.float32) / 16
    batches = list(random.standard_normal((16, 64, 256), np.float32))

    graph = dmlx.Graph()
    x = graph.input("x", batches[0].shape, np.float32)
    program = graph.compile(dmlx.softmax(x @ weights, axis=-1))

    with local_cluster(workers=2) as cluster, Client(cluster) as client:
        probabilities = predict(client, program, batches)
    print(f"{len(probabilities)} rows, by class: {np.bincount(probabilities.argmax(axis=1))}")


if __name__ == "__main__":
    main()
