"""Executables as an op's code: `jaxbind.command`."""
