"""The C and Fortran source of a routine's kernels."""
