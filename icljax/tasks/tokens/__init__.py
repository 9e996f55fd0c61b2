"""Tasks on sequences of ids."""
