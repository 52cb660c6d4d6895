# A few cells of auto_grid, for ResNet-50 and ViT-B. Give --data.root and --data.clean_root.
format: 1
config: configs/imagenetc.yaml
methods: [source, roid, auto]
flags: {data.samples_per_domain: 128}
overrides:
  model.source: [timm:resnet50.tv_in1k, timm:vit_base_patch16_224.augreg2_in21k_ft_in1k]
  stream:
    clean: {data.domains: [clean], data.batch_size: 16}
    shuffled: {data.sample_order: shuffled}
    by_class: {data.sample_order: by_class}
    mixed: {data.sample_order: mixed_domains, data.batch_size: 4}
blocks:
  both: {}
  batch_norm:
    methods: [bn_adapt]
    overrides:
      model.source: [timm:resnet50.tv_in1k]
