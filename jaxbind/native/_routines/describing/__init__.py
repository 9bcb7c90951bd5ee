"""The parts of an interface: the entries of `parameters=`, structures and callbacks."""
