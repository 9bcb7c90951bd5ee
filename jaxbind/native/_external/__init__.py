"""Kernels that were compiled elsewhere: in a library, or by Numba, TVM or JAX's FFI."""
