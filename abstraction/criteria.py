"""The built-in criteria by name."""

from collections.abc import Callable

from abstraction import activation, testrnn
from abstraction.criterion import Criterion
from abstraction.deepstellar import bscov, btcov, sbcov, wscov, wtcov

DEEPSTELLAR: dict[str, Callable[..., Criterion]] = {
    criterion.__name__: criterion for criterion in (bscov, wscov, sbcov, btcov, wtcov)
}
"""Each takes the abstraction, and then its options. The others take their options only, and are then calibrated."""

CRITERIA = DEEPSTELLAR | {
    "layer_nc": testrnn.LayerNeuronCoverage,
    "bc": testrnn.BoundaryCoverage,
    "sc": testrnn.StepwiseCoverage,
    "tc+": testrnn.TemporalCoverage,
    "tc-": testrnn.NegativeTemporalCoverage,
    "nc": activation.NeuronCoverage,
    "unrolled_nc": activation.UnrolledCoverage,
    "kmnc": activation.MultisectionCoverage,
    "nbc": activation.NeuronBoundaryCoverage,
    "snac": activation.StrongActivationCoverage,
    "tknc": activation.TopNeuronCoverage,
}
