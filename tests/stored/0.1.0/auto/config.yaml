seed_everything: 0
trainer:
  accelerator: cpu
  precision: 32-true
model:
  source: tests/models.py:reference
  weights: null
  mean: null
  std: null
  input_size: null
  classes: null
  compile: false
  adapters: null
  trainable: nothing
  freeze_top: false
  statistics:
    class_path: lttta.norms.Lookalikes
    init_args:
      groups: 48
      window: 200
      by_likeness: true
  objective:
    class_path: lttta.objectives.Refereed
    init_args:
      views: 4
      referee: true
      class_runs: true
      learn_every: 64
  prior: null
  optimizer: null
  teacher: null
  restoration: null
  reset: null
  fitted: null
  health_every: 16
data:
  benchmark: digits
  root: data
  domains:
  - blur
  - fog
  order: null
  severity: 5
  gradual: false
  repeats: 1
  samples_per_domain: 16
  skip: 0
  batch_size: 8
  sample_order: null
  concentration: 0.1
  image_list: null
  clean_root: null
  corruptions: null
  resize: true
  layout: null
  class_mapping: null
  workers: null
method: auto
state: null
baseline: false
save_every: 60.0
