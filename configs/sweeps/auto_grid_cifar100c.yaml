# A quarter of auto_grid, on CIFAR-100-C. Give --data.root and --data.clean_root.
format: 1
config: configs/cifar100c.yaml
methods: [source, bn_adapt, roid, auto]
overrides:
  shift:
    clean: {data.domains: [clean], data.samples_per_domain: 3000}
    severity_1: {data.severity: 1, data.samples_per_domain: 200}
    severity_5: {data.severity: 5, data.samples_per_domain: 200}
    in_turn:
      data.domains: [clean, gaussian_noise, clean, defocus_blur, clean, fog, clean, pixelate]
      data.samples_per_domain: 400
  stream:
    shuffled: {data.sample_order: shuffled, data.batch_size: 200}
    dirichlet: {data.sample_order: dirichlet, data.batch_size: 16}
    by_class: {data.sample_order: by_class, data.batch_size: 1}
    mixed: {data.sample_order: mixed_domains, data.batch_size: 4}
