"""These tests need PyTorch and the extra `jax-frameworks`."""

import os

# Arrays can then be sharded, and Orbax writes a chunk for each shard.
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
