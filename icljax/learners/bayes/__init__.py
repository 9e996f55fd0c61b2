"""The best possible learner for each task whose prior is known."""
