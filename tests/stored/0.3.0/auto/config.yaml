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
  check: false
  weights_key: null
  adapters:
    class_path: lttta.adapters.Feather
    init_args:
      layers: null
      group_size: 8
      rank: 8
      at_most: 2
  trainable: adapters
  freeze_top: false
  statistics:
    class_path: lttta.auto.Lookalikes
    init_args:
      groups: 4
      window: 200
      by_likeness: true
  objective:
    class_path: lttta.auto.Refereed
    init_args:
      views: 3
      referee: true
      class_runs: false
      learn_every: 8
      learn_from: 50
      probe_depth: false
      keep_images: false
  prior: null
  optimizer:
    class_path: torch.optim.Adam
    init_args:
      lr: 0.02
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
  restoration:
    class_path: lttta.callbacks.PullToSource
    init_args:
      rate: 0.01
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
  bit_depth: null
method: auto
state: null
baseline: true
save_every: 60.0
