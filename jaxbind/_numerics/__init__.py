"""Numerical methods. They know NumPy, and nothing of JAX or of ops."""
