"""Perception from pixels: the MiSS-VAE."""

from shiftrl.perception.vision.miss_vae import MiSSVAE
from shiftrl.perception.vision.sight import ObservationFactors, Sight

__all__ = ["MiSSVAE", "ObservationFactors", "Sight"]
