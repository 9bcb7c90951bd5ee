"""Routines with their own signature: read the declaration, and generate the kernel around it."""
