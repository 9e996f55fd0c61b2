"""From a config file and flags to a finished report."""
