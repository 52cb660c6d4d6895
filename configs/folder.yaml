# Scores a model on your labelled images, beside the frozen model. Give --model.source and --data.root.
baseline: true
