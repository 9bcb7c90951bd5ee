"""The parts of SciPy that JAX lacks: `fft`, `special`, `linalg`, `sparse` and `signal`."""
