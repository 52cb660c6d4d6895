extends: auto
paper: This project's, for cameras and serving
forwards: 5
model:
  objective:
    init_args:
      steady: true  # One pass an image, and at most one probe.
