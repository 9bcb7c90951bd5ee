"""Compares a derivative with finite differences, and decides whether they agree."""
