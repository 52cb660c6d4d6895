"""The statistics of the batch in hand (Schneider et al., 2020)."""

from torch import Tensor
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from lttta.core.parallel import Processes
from lttta.core.statistics import Statistics, StreamNorm
from lttta.norms.shared import SharedBatchNorm


class BatchStatistics(Statistics):
    """Each BatchNorm uses the mean and biased variance of the whole batch, on every process."""

    needs_mixed_batches = True

    def convert(self, norm: _BatchNorm, processes: Processes) -> StreamNorm:
        return BatchNorm(norm, processes)


class BatchNorm(StreamNorm):
    def normalize(self, features: Tensor) -> Tensor:
        if self.processes.sharded:
            share = self.processes.fraction
            return SharedBatchNorm.apply(features, self.weight, self.bias, self.eps, share)
        # One value per channel has no spread, and would make every image look the same.
        if features.numel() == features.shape[1] and self.running_mean is not None:
            return self.standardize(features, self.running_mean, self.running_var)
        return F.batch_norm(features, None, None, self.weight, self.bias, True, 0.0, self.eps)
