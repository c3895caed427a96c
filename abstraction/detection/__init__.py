"""Telling adversarial inputs from ordinary ones by their traces."""

from abstraction.detection.detector import Detector
from abstraction.detection.gaussians import StepGaussians
from abstraction.detection.guard import Guard
from abstraction.detection.references import References

__all__ = ["Detector", "Guard", "References", "StepGaussians"]
