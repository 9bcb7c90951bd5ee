"""Compiles and links source code, and keeps the builds in a cache."""
