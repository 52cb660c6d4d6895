class_path: lttta.auto.EvidenceGate
init_args:
  change_t: 6.0
  cluster_weight: 8.0
  probe_every: 8
  score:
    blurring: 14.4
    change: 2.3
    crowding: -27.9
    distance: 1.6
    frozen_peak: -3.6
    offset: -13.7
    peak: 7.4
    restored: 7.3
    survival: 9.5
  thresholds:
    clear_shift: 0.55
    fewest_images: 12
    hysteresis: 1.15
    least_benefit: 0.1
    least_content: 1.3
    least_frozen_share: 0.3
    least_score: 0.0
    mild_shift: 0.4
    most_concentration: 0.065
    most_lean: 3.0
    most_view_noise: 0.8
    score_error: 6.5
    staying_benefit: -0.25
    staying_score: -2.5
  window: 256
