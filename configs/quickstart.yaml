# Trains a small network on handwritten digits, then adapts it to six corruptions of other digits.
method: feather
baseline: true
model:
  source: digits
data:
  benchmark: digits
  batch_size: 64
