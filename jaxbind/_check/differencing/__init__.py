"""Compares a derivative with finite differences, and judges the gap."""
