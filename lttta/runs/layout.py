"""The files in a run's folder."""

CONFIG, RESULTS, STATE = "config.yaml", "results.json", "state.pt"
PREDICTIONS, SKIPPED, CHANGES = "predictions.csv", "skipped.csv", "changes.csv"
FILES = (CONFIG, RESULTS, STATE, PREDICTIONS, SKIPPED, CHANGES)
