"""Perception from pixels: the MiSS-VAE."""

from shiftrl.model.vision.miss_vae import MiSSVAE
from shiftrl.model.vision.sight import ObservationFactors, Sight

__all__ = ["MiSSVAE", "ObservationFactors", "Sight"]
