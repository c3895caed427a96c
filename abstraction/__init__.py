"""What a model did: traces, their abstraction, and coverage criteria."""

from abstraction.chain import MarkovChain
from abstraction.criteria import CRITERIA
from abstraction.criterion import Calibrated, Criterion, measure_ranges
from abstraction.deepstellar import bscov, btcov, sbcov, wscov, wtcov
from abstraction.errors import AbstractionError
from abstraction.grid import Grid
from abstraction.layers import Layer, choose_layer, find_layers
from abstraction.profile import Abstraction
from abstraction.similarity import paired_similarity, similarity_matrix, stsim, ttsim
from abstraction.suites import distil, incidence
from abstraction.trace import Trace
from abstraction.tracer import Tracer

__all__ = [
    "CRITERIA",
    "Abstraction",
    "AbstractionError",
    "Calibrated",
    "Criterion",
    "Grid",
    "Layer",
    "MarkovChain",
    "Trace",
    "Tracer",
    "bscov",
    "btcov",
    "choose_layer",
    "distil",
    "find_layers",
    "incidence",
    "measure_ranges",
    "paired_similarity",
    "sbcov",
    "similarity_matrix",
    "stsim",
    "ttsim",
    "wscov",
    "wtcov",
]
