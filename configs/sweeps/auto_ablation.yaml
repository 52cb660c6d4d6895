# auto without each of its parts. Give --data.root and --data.clean_root.
format: 1
config: configs/cifar10c.yaml
methods: [auto]
flags: {data.batch_size: 50, data.samples_per_domain: 200}
overrides:
  data.sample_order: [shuffled, by_class, mixed_domains]
  parts:
    all: {}
    no_statistics: {model.statistics: null}
    no_likeness: {model.statistics.width: 1000000}
    no_changes: {model.objective.change_t: 1000000}
    no_view: {model.objective.thresholds.most_view_noise: 0}
    no_class_runs: {model.objective.class_runs: false}
