"""JAX's collectives between two processes, each with one device."""

import faulthandler
import os
import signal

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

faulthandler.enable()
faulthandler.register(signal.SIGUSR1)
rank, address = int(os.environ["RANK"]), f"127.0.0.1:{os.environ['MASTER_PORT']}"
jax.distributed.initialize(address, 2, rank, [0], coordinator_bind_address=address)
print(jax.devices())

mesh, rows = Mesh(np.array(jax.devices()), ("ranks",)), PartitionSpec("ranks")
inputs = [np.arange(4096, dtype=np.float32) * (other + 1) + other for other in range(2)]
x = jax.make_array_from_process_local_data(NamedSharding(mesh, rows), inputs[rank])
cases = {
    "psum": (lambda x: lax.psum(x, "ranks"), inputs[0] + inputs[1]),
    "all_gather": (lambda x: lax.all_gather(x, "ranks", tiled=True), np.concatenate(inputs)),
    "ppermute": (lambda x: lax.ppermute(x, "ranks", [(0, 1), (1, 0)]), inputs[1 - rank]),
}
for name, (function, expected) in cases.items():
    print("running", name)
    compiled = jax.jit(jax.shard_map(function, mesh=mesh, in_specs=rows, out_specs=rows))
    for _ in range(3):  # XLA may replay a graph after the first run.
        np.testing.assert_array_equal(compiled(x).addressable_data(0), expected)
jax.distributed.shutdown()
print("all is right")
