"""Eigenpairs of dense and sparse Hermitian pencils, and their derivatives."""
