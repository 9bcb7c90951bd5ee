"""jaxbind's own worker processes, for `workers=` a number."""
