"""The check of the set-up before a run."""
