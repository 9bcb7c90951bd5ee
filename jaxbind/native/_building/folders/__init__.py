"""Builds just the part of a folder of sources that one file reaches."""
