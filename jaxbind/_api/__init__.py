"""The public ways to describe an op. Each turns a description into forms and kernels."""
