"""The questions of "Probing In-Context Learning", one a module."""
