# auto on CIFAR-10-C: shift x order x batch size, 3,000 images a cell. Give --data.root and
# --data.clean_root. One clean domain cannot be mixed, which leaves 60 cells.
format: 1
config: configs/cifar10c.yaml
methods: [source, bn_adapt, roid, auto]
overrides:
  shift:
    severity_1: {data.severity: 1, data.samples_per_domain: 200}
    severity_5: &severe {data.severity: 5, data.samples_per_domain: 200}
    in_turn:
      data.domains: [clean, gaussian_noise, clean, defocus_blur, clean, fog, clean, pixelate]
      data.samples_per_domain: 400
  data.sample_order: [shuffled, dirichlet, by_class, mixed_domains]
  data.batch_size: [1, 4, 16, 200]
blocks:
  corrupted: {}
  clean:
    overrides:
      shift:
        clean: &clean {data.domains: [clean], data.samples_per_domain: 3000}
      data.sample_order: [shuffled, dirichlet, by_class]
  feather:
    methods: [feather]
    overrides:
      shift: {clean: *clean, severity_5: *severe}
      data.sample_order: [shuffled, by_class]
      data.batch_size: [16, 200]
  standard:
    methods: [source, bn_adapt, roid, cotta, auto]
    overrides:
      shift:
        standard: {data.samples_per_domain: 2000}
      data.sample_order: [stored]
      data.batch_size: [200]
  long_runs:
    methods: [auto]
    overrides:
      shift:
        standard: {data.samples_per_domain: 2000}
      data.sample_order: [by_class]
      data.batch_size: [200]
  long:
    methods: [auto]
    overrides:
      shift:
        long: {data.samples_per_domain: 200, data.repeats: 20}
      data.sample_order: [shuffled]
      data.batch_size: [200]
