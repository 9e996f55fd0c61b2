"""Questions on token tasks."""
