"""The models that are timed. Their weights are random, which a step's time does not depend on."""

from functools import partial

from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import resnet50


class Block(nn.Module):
    """A basic block (He et al., 2016), or its pre-activation form (Zagoruyko et al., 2016)."""

    def __init__(self, entering: int, width: int, stride: int, wide: bool) -> None:
        super().__init__()
        self.wide = wide
        self.conv1 = nn.Conv2d(entering, width, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(entering if wide else width), nn.BatchNorm2d(width)
        self.shortcut = nn.Sequential()
        if entering != width:
            self.shortcut.append(nn.Conv2d(entering, width, 1, stride, bias=False))
            self.shortcut.extend([] if wide else [nn.BatchNorm2d(width)])

    def forward(self, x: Tensor) -> Tensor:
        if self.wide:
            active = F.relu_(self.bn1(x))
            residual = self.conv2(F.relu_(self.bn2(self.conv1(active))))
            return residual + (self.shortcut(active) if self.shortcut else x)
        residual = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        return F.relu(residual + self.shortcut(x))


def cifar_resnet(blocks: int, widening: int) -> nn.Module:
    wide, widths = widening > 1, [16 * widening * 2 ** (i // blocks) for i in range(3 * blocks)]
    body = [
        Block(entering, width, 1 + (entering != width and index > 0), wide)
        for index, (entering, width) in enumerate(zip([16, *widths], widths, strict=False))
    ]
    norm = [nn.BatchNorm2d(widths[-1] if wide else 16), nn.ReLU()]
    stem, head = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.Linear(widths[-1], 10)
    middle = [*body, *norm] if wide else [*norm, *body]
    return nn.Sequential(stem, *middle, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


# Each one's builder, its benchmark, and the shape of the papers' batch.
MODELS = {
    "resnet20": (partial(cifar_resnet, 3, 1), "cifar10c", (200, 3, 32, 32)),
    "resnet50": (resnet50, "imagenetc", (64, 3, 224, 224)),
    "wrn-28-10": (partial(cifar_resnet, 4, 10), "cifar10c", (200, 3, 32, 32)),
}
