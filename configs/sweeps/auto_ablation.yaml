# auto without each of its parts. Give --data.root and --data.clean_root.
format: 1
config: configs/cifar10c.yaml
methods: [auto]
flags: {data.batch_size: 50, data.samples_per_domain: 200}
overrides:
  stream:
    clean: {data.domains: [clean], data.samples_per_domain: 3000}
    clean_by_class:
      {data.domains: [clean], data.samples_per_domain: 3000, data.sample_order: by_class}
    shuffled: {data.sample_order: shuffled}
    by_class: {data.sample_order: by_class}
    mixed: {data.sample_order: mixed_domains}
  parts:
    all: {}
    source_statistics: {model.statistics: null}
    no_likeness: {model.statistics.by_likeness: false}
    one_view: {model.objective.views: 1}
    no_referee: {model.objective.referee: false}
    no_class_runs: {model.objective.class_runs: false}
    no_depth_probe: {model.objective.probe_depth: false}
blocks:
  short: {}
  # Learning needs a longer stream to show.
  learning:
    flags: {data.batch_size: 200, data.samples_per_domain: 2000}
    overrides:
      stream:
        standard: {data.sample_order: stored}
      parts:
        no_adapters: {model.adapters: null, model.trainable: norms}
        no_learning: {model.adapters: null, model.trainable: nothing}
