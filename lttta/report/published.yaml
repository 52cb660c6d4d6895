# Figures that others published. `lttta report` shows them only beside runs of the same protocol.
format: 1

sources:
  F: "FEATHER: Lifelong Test-Time Adaptation with Lightweight Adapters, the version under review"
  P: "Brahma and Rai, A Probabilistic Framework for Lifelong Test-Time Adaptation, the slides"

# A model's preprocessing and `data` must equal the run's. A row must have run all of `orders` and
# no other; null is the standard order.
# A figure is the mean error in %, its source, and where it stands there.
benchmarks:
  cifar10c:
    models:
      robustbench:Standard: &small {mean: null, std: null, input_size: 32}
    data: &cifar
      severity: 5
      samples_per_domain: 10000
      batch_size: 200
      sample_order: stored
      skip: 0
    domains: &corruptions
      [gaussian_noise, shot_noise, impulse_noise, defocus_blur, glass_blur, motion_blur, zoom_blur,
       snow, frost, fog, brightness, contrast, elastic_transform, pixelate, jpeg_compression]
    orders: [null]
    figures:
      source: [43.51, F, table 1]
      bn_adapt: [20.44, F, table 1]
      pseudo_label: [19.80, F, table 1]
      tent_online: [18.58, F, table 1]
      tent: [20.70, F, table 1]
      eata: [18.6, F, "table 4, which may follow its own paper's protocol"]
      note: [20.2, F, "table 4, which may follow its own paper's protocol"]
      ecotta: [16.8, F, "table 4, which may follow its own paper's protocol"]
      cotta: [16.29, F, table 1]
      petal_sres: [16.16, P, CIFAR-10C results]
      petal_fim: [15.95, P, CIFAR-10C results]
      feather: [16.79, F, table 1]

  cifar100c:
    models:
      robustbench:Hendrycks2020AugMix_ResNeXt: *small
    data: *cifar
    domains: *corruptions
    orders: [null]
    figures:
      source: [46.45, F, table 2]
      bn_adapt: [35.37, F, table 2]
      pseudo_label: [46.20, F, table 2]
      tent: [60.90, F, table 2]
      eata: [35.17, F, table 6]
      cotta: [32.48, F, table 2]
      petal_sres: [31.62, P, CIFAR-100C results]
      petal_fim: [31.46, P, CIFAR-100C results]
      feather: [32.92, F, table 2]
      feather_tent: [34.35, F, table 6]
      feather_eata: [34.41, F, table 6]

  imagenetc:
    models: &resnet50
      robustbench:Standard_R50: {mean: null, std: null, input_size: 224}
      timm:resnet50.tv_in1k: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], input_size: 224}
    data: &imagenet
      severity: 5
      samples_per_domain: 5000
      batch_size: 64
      sample_order: stored
      skip: 0
      resize: true
      image_list: robustbench
    domains: *corruptions
    orders: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    figures:
      source: [82.35, F, table 3]
      bn_adapt: [72.07, F, table 3]
      tent: [66.52, F, table 3]
      eata: [63.8, F, "table 4, which may follow its own paper's protocol"]
      ecotta: [63.4, F, "table 4, which may follow its own paper's protocol"]
      cotta: [63.18, F, table 3]
      petal_fim: [62.71, P, ImageNet-C results]
      feather: [62.64, F, table 3]

  imagenet3dcc:
    models: *resnet50
    data: *imagenet
    domains:
      [near_focus, far_focus, bit_error, color_quant, flash, fog_3d, h265_abr, h265_crf, iso_noise,
       low_light, xy_motion_blur, z_motion_blur]
    orders: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    figures:
      source: [69.21, F, table 3]
      bn_adapt: [67.32, F, table 3]
      tent: [95.93, F, table 3]
      cotta: [59.91, F, table 3]
      petal_fim: [59.61, P, ImageNet-3DCC results]
      feather: [60.47, F, table 3]
