# `auto` without each of its parts, on the streams that need them.
format: 1
config: configs/cifar10c.yaml
methods: [auto]
flags: {data.batch_size: 16, model.health_every: 0}
overrides:
  stream:
    shuffled: {data.samples_per_domain: 200, data.sample_order: shuffled}
    by_class: {data.samples_per_domain: 200, data.sample_order: by_class}
    mixed: {data.samples_per_domain: 200, data.sample_order: mixed_domains}
    clean: {data.domains: [clean], data.samples_per_domain: 3000, data.sample_order: shuffled}
  without:
    nothing: {}
    likeness: {model.statistics.by_likeness: false}
    views: {model.objective.views: 1}
    referee: {model.objective.referee: false}
    class_runs: {model.objective.class_runs: false}
