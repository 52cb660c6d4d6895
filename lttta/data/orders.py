"""The benchmarks' folders and domains, in the standard order and in the ten published ones."""

FOLDERS = {
    "cifar10c": ("CIFAR-10-C",),
    "cifar100c": ("CIFAR-100-C",),
    "imagenetc": ("ImageNet-C",),
    "imagenet3dcc": ("ImageNet-3DCC", "ImageNet-3D"),
}
CIFAR10_CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)
CORRUPTIONS = (
    *("gaussian_noise", "shot_noise", "impulse_noise"),
    *("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness"),
    *("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
# Published for validation, and so in no default stream.
EXTRA_CORRUPTIONS = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
CORRUPTIONS_3D = (
    *("near_focus", "far_focus", "bit_error", "color_quant", "flash", "fog_3d"),
    *("h265_abr", "h265_crf", "iso_noise", "low_light", "xy_motion_blur", "z_motion_blur"),
)

_ORDERS = (
    (10, 13, 0, 5, 6, 4, 2, 14, 3, 12, 1, 8, 7, 9, 11),
    (14, 1, 6, 8, 11, 9, 3, 12, 0, 10, 4, 2, 13, 7, 5),
    (11, 3, 0, 1, 7, 8, 4, 6, 12, 14, 13, 10, 2, 5, 9),
    (1, 9, 4, 13, 7, 12, 10, 2, 3, 8, 11, 0, 5, 14, 6),
    (13, 4, 6, 7, 9, 2, 10, 5, 8, 14, 0, 1, 11, 3, 12),
    (5, 7, 9, 1, 3, 11, 6, 10, 8, 12, 4, 0, 13, 14, 2),
    (8, 2, 14, 11, 6, 4, 13, 7, 3, 5, 10, 12, 1, 9, 0),
    (4, 6, 2, 9, 7, 14, 0, 8, 1, 10, 11, 5, 13, 3, 12),
    (3, 5, 6, 1, 0, 4, 14, 9, 11, 13, 8, 7, 10, 12, 2),
    (11, 0, 3, 6, 8, 4, 14, 9, 13, 12, 1, 2, 7, 5, 10),
)
_ORDERS_3D = (
    (0, 6, 10, 8, 11, 7, 9, 2, 3, 4, 5, 1),
    (10, 5, 6, 9, 8, 2, 11, 0, 1, 3, 7, 4),
    (10, 7, 4, 5, 6, 8, 3, 11, 2, 0, 9, 1),
    (0, 1, 7, 9, 5, 3, 4, 6, 2, 11, 8, 10),
    (7, 10, 5, 9, 0, 11, 4, 8, 3, 1, 6, 2),
    (10, 8, 2, 7, 9, 5, 3, 6, 4, 11, 1, 0),
    (8, 9, 10, 5, 4, 2, 3, 1, 6, 7, 11, 0),
    (1, 2, 7, 3, 8, 4, 5, 0, 11, 6, 10, 9),
    (4, 3, 7, 10, 6, 0, 8, 1, 5, 9, 2, 11),
    (5, 9, 4, 6, 3, 7, 2, 8, 1, 0, 11, 10),
)


def published_order(benchmark: str, number: int) -> list[str]:
    """CIFAR has no published orders of its own, and takes ImageNet-C's."""
    if benchmark == "imagenet3dcc":
        return [CORRUPTIONS_3D[i] for i in _ORDERS_3D[number]]
    return [CORRUPTIONS[i] for i in _ORDERS[number]]
