"""Principal components of more vectors than fit in memory."""

import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

from abstraction.errors import AbstractionError


class StreamingPCA:
    """Exact PCA from running first and second moments. Memory depends on the width alone."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, vectors: Tensor) -> None:
        """Takes `[N, D]` more vectors into account."""
        vectors = vectors.float()
        if self.count == 0:
            width = vectors.shape[1]
            # Far from zero, single precision would cancel the moments away; then they are taken about the mean.
            mean = vectors.mean(0)
            self._shift = mean if mean.square().sum() > 4 * vectors.var(0, correction=0).sum() else None
            self._sum = vectors.new_zeros(width, dtype=torch.float64)
            self._products = vectors.new_zeros(width, width, dtype=torch.float64)
        centred = vectors if self._shift is None else vectors - self._shift
        self.count += len(vectors)
        self._sum += centred.sum(0)
        self._products += _gram(centred)

    def about_zero(self) -> "StreamingPCA":
        """The same on the CPU, in a form that can be merged. In double precision, the shift is no longer needed."""
        other = StreamingPCA()
        if self.count:
            shift = torch.zeros_like(self._sum) if self._shift is None else self._shift.double()
            total = self._sum + self.count * shift
            products = self._products + torch.outer(shift, total) + torch.outer(self._sum, shift)
            other.count, other._shift, other._sum, other._products = self.count, None, total.cpu(), products.cpu()
        return other

    def merged(self, other: "StreamingPCA") -> "StreamingPCA":
        """Both must be `about_zero`."""
        if not (self.count and other.count):
            return self if self.count else other
        self.count, self._sum, self._products = (
            self.count + other.count,
            self._sum + other._sum,
            self._products + other._products,
        )
        return self

    def components(self, count: int) -> Tensor:
        """The leading directions `[K, D]`, each with its largest entry positive, as in scikit-learn."""
        if self.count == 0:
            raise AbstractionError("There are no hidden states to profile: the inputs are empty.")
        if not self._products.isfinite().all():
            raise AbstractionError(
                "The model's hidden states are not finite on some profiled inputs. "
                "Check the weights, and the data for NaN."
            )
        mean = self._sum / self.count
        covariance = torch.addr(self._products / self.count, mean, mean, alpha=-1)
        leading = torch.linalg.eigh(covariance).eigenvectors[:, -count:].flip(1).T
        signs = leading.gather(1, leading.abs().argmax(1, keepdim=True)).sign()
        return (leading * signs).float().contiguous()


def _gram(vectors: Tensor) -> Tensor:
    """`vectors.T @ vectors`, on a CPU written as the weight gradient of a 1x1 convolution.

    That goes to oneDNN, which takes about half the time that the matrix product's library does.
    """
    if not vectors.is_cpu:
        return vectors.T @ vectors
    width = vectors.shape[1]
    image = vectors.contiguous().view(1, -1, 1, width).permute(0, 3, 1, 2)
    return conv2d_weight(image, (width, width, 1, 1), image).reshape(width, width)
