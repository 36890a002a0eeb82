"""Action values as histograms, which learn by cross-entropy (Farebrother et al., 2024)."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf
from jaxtyping import Array, Float

from shiftrl._storage import stored
from shiftrl.control.networks import MLP, Body, Features


@final
@stored("histogram")
class Histogram(Body):
    """A duelling body with logits over `bins` for each action.

    The bins reach to ±`limit`, in the units of a `RewardScale`. They are even up to about `knee`
    and widen beyond it. A target is spread over them by a Gaussian of `smoothing` bins.
    """

    layers: MLP
    bins: int = eqx.field(static=True)
    limit: float = eqx.field(static=True, default=12.0)
    knee: float = eqx.field(static=True, default=0.7)
    smoothing: float = eqx.field(static=True, default=0.75)

    def __call__(self, inputs: Features) -> Array:
        values = self.values(self.logits(inputs))
        return jnp.concatenate([values.mean(-1, keepdims=True), values], -1)

    def rebased(self, matrix: Array, offset: Array) -> "Histogram":
        return eqx.tree_at(lambda body: body.layers, self, self.layers.rebased(matrix, offset))

    def logits(self, inputs: Features) -> Float[Array, "*batch actions bins"]:
        outputs = self.layers(inputs).reshape(*inputs.shape[:-1], -1, self.bins)
        shared, own = outputs[..., :1, :], outputs[..., 1:, :]
        return shared + own - own.mean(-2, keepdims=True)

    def values(self, logits: Float[Array, "*batch bins"]) -> Float[Array, "*batch"]:
        edges, width = self._grid
        # Smoothing where the bins widen would inflate the mean by just this factor.
        inflation = np.exp(width**2 * (self.smoothing**2 + 1 / 12) / 2)
        centres = self.knee * np.sinh(edges[:-1] + width / 2) / inflation
        return jax.nn.softmax(logits) @ centres.astype(np.float32)

    def spread(self, targets: Float[Array, "*batch"]) -> Float[Array, "*batch bins"]:
        """The histograms whose `values` are `targets`."""
        edges, width = self._grid
        places = jnp.arcsinh(targets.clip(-self.limit, self.limit) / self.knee)
        masses = jnp.diff(erf((edges - places[..., None]) / (2**0.5 * self.smoothing * width)))
        return masses / masses.sum(-1, keepdims=True)

    @property
    def _grid(self) -> tuple[np.ndarray, float]:
        reach = float(np.arcsinh(self.limit / self.knee))
        return np.linspace(-reach, reach, self.bins + 1, dtype=np.float32), 2 * reach / self.bins
