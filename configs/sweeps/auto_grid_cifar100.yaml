# A quarter of auto_grid's cells: each shift meets each order and each batch size once.
format: 1
config: configs/cifar100c.yaml
methods: [auto, source, bn_adapt, roid]
flags: {model.health_every: 0}
blocks:
  clean:
    flags: {data.domains: [clean], data.samples_per_domain: 3000}
    overrides:
      cell:
        shuffled: {data.sample_order: shuffled, data.batch_size: 1}
        dirichlet: {data.sample_order: dirichlet, data.batch_size: 4}
        by_class: {data.sample_order: by_class, data.batch_size: 16}
        mixed_domains: {data.sample_order: mixed_domains, data.batch_size: 200}
  severity1:
    flags: {data.severity: 1, data.samples_per_domain: 250}
    overrides:
      cell:
        shuffled: {data.sample_order: shuffled, data.batch_size: 200}
        dirichlet: {data.sample_order: dirichlet, data.batch_size: 1}
        by_class: {data.sample_order: by_class, data.batch_size: 4}
        mixed_domains: {data.sample_order: mixed_domains, data.batch_size: 16}
  severity5:
    flags: {data.samples_per_domain: 250}
    overrides:
      cell:
        shuffled: {data.sample_order: shuffled, data.batch_size: 16}
        dirichlet: {data.sample_order: dirichlet, data.batch_size: 200}
        by_class: {data.sample_order: by_class, data.batch_size: 1}
        mixed_domains: {data.sample_order: mixed_domains, data.batch_size: 4}
  in_turn:
    flags:
      data.domains: [clean, gaussian_noise, clean, defocus_blur, clean, fog, clean, pixelate]
      data.samples_per_domain: 400
    overrides:
      cell:
        shuffled: {data.sample_order: shuffled, data.batch_size: 4}
        dirichlet: {data.sample_order: dirichlet, data.batch_size: 16}
        by_class: {data.sample_order: by_class, data.batch_size: 200}
        mixed_domains: {data.sample_order: mixed_domains, data.batch_size: 1}
