"""How the arguments of one call meet a routine: by name, by type, or as a callback."""
