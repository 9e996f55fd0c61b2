"""Changes to a task's prompts, for tests out of distribution."""
