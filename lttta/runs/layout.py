"""The files in a run's folder."""

CONFIG, RESULTS, STATE = "config.yaml", "results.json", "state.pt"
PREDICTIONS, SKIPPED = "predictions.csv", "skipped.csv"
FILES = (CONFIG, RESULTS, STATE, PREDICTIONS, SKIPPED)
