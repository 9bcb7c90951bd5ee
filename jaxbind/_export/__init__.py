"""Programs that leave the process: through `jax.export`, or as bundles."""
