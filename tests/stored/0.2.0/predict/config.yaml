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
  trainable: norms
  freeze_top: false
  statistics:
    class_path: lttta.norms.BatchStatistics
  objective:
    class_path: lttta.objectives.Entropy
    init_args:
      margin: null
  prior: null
  optimizer:
    class_path: torch.optim.Adam
    init_args:
      lr: 0.001
      betas:
      - 0.9
      - 0.999
      eps: 1.0e-08
      weight_decay: 0.0
      amsgrad: false
      foreach: null
      maximize: false
      capturable: false
      differentiable: false
      fused: null
      decoupled_weight_decay: false
  teacher: null
  restoration: null
  reset: null
  fitted: null
  health_every: 16
data:
  benchmark: null
  root: tests/stored/0.2.0/photos
  domains: null
  order: null
  severity: 5
  gradual: false
  repeats: 1
  samples_per_domain: null
  skip: 0
  batch_size: 3
  sample_order: null
  concentration: 0.1
  image_list: null
  clean_root: null
  corruptions: null
  resize: true
  layout: null
  class_mapping: null
  workers: null
method: tent
state: null
baseline: false
save_every: 60.0
