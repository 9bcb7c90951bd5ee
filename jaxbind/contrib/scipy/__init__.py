"""The parts of SciPy that JAX lacks: `fft`, `special`, `linalg` and `sparse`."""
