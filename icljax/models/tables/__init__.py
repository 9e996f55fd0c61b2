"""The network that learns a table in context."""
