# Scores a model on labelled images: class/ folders, domain/class/ folders or a CSV manifest.
# Give --model.source and --data.root.
data:
  batch_size: 64
