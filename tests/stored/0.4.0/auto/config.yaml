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
  reference: null
  crop: null
  output: null
  prompt: null
  task: classification
  adapters: null
  trainable: nothing
  freeze_top: false
  statistics:
    class_path: lttta.auto.SimilarImages
    init_args:
      early: 0.4
      width: 2.0
      source_images: 4.0
  objective:
    class_path: lttta.auto.EvidenceGate
    init_args:
      thresholds:
        fewest_images: 12
        mild_shift: 0.4
        clear_shift: 0.55
        most_concentration: 0.065
        least_recovery: 0.72
        recentring: 1.35
        least_content: 1.3
        least_survival: 0.99
        most_lean: 3.0
        most_view_noise: 0.8
        hysteresis: 1.15
        least_frozen_share: 0.3
      window: 256
      change_t: 6.0
      probe_every: 8
      steady: false
      class_runs: true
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
  bit_depth: null
  class_subset: false
  ignore_index: null
method: auto
state: null
baseline: true
save_every: 60.0
log_images: false
