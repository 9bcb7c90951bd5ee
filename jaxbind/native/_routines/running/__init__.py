"""A loaded library: its variables, and what happens when it stops."""
