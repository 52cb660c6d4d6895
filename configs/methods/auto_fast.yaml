extends: auto
paper: This project's, for cameras and serving
forwards: 5
tasks: [multilabel, segmentation]
model:
  objective:
    init_args:
      steady: true  # One pass an image, and probes that are spread out.
  health_every: 0  # Its pass of the frozen model would make a frame slower.
