# A few cells of auto_grid, for ResNet-50 and ViT-B. Give --data.root and --data.clean_root.
format: 1
config: configs/imagenetc.yaml
flags: {data.samples_per_domain: 128}
blocks:
  resnet50:
    methods: [source, bn_adapt, roid, auto]
    overrides:
      stream:
        clean: &clean {data.domains: [clean], data.samples_per_domain: 500, data.batch_size: 16}
        shuffled: {data.sample_order: shuffled}
        mixed: {data.sample_order: mixed_domains, data.batch_size: 4}
  vit_b:
    methods: [source, roid, auto]
    flags: {model.source: timm:vit_base_patch16_224.augreg2_in21k_ft_in1k}
    overrides:
      stream:
        clean: *clean
        shuffled: {data.sample_order: shuffled, data.samples_per_domain: 64}
