# `auto` on every kind of stream. Give --model.source, --data.root and --data.clean_root.
format: 1
config: configs/cifar10c.yaml
methods: [auto, source, bn_adapt, roid]
flags: {model.health_every: 0}
overrides:
  data.sample_order: [shuffled, dirichlet, by_class, mixed_domains]
blocks:
  small_batches:
    overrides:
      data.batch_size: [1, 4, 16]
      shift:
        clean: {data.domains: [clean], data.samples_per_domain: 3000}
        severity1: {data.severity: 1, data.samples_per_domain: 200}
        severity5: {data.samples_per_domain: 200}
        in_turn: &in_turn
          data.domains: [clean, gaussian_noise, clean, defocus_blur, clean, fog, clean, pixelate]
          data.samples_per_domain: 400
  # Longer, since a batch of 200 would otherwise hold a whole domain.
  full_batches:
    overrides:
      shift:
        clean: {data.domains: [clean], data.samples_per_domain: 5000}
        severity1: {data.severity: 1, data.samples_per_domain: 1000}
        severity5: {data.samples_per_domain: 1000}
        in_turn: {<<: *in_turn, data.samples_per_domain: 1000}
