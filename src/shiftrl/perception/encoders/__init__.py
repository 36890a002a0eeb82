"""Encoders: from one frame to a code, and back."""

from shiftrl.perception.encoders import objects, patches, sprites
from shiftrl.perception.encoders.search import Discover

ENCODERS: dict[str, Discover] = {
    "sprites": sprites.discover,
    "objects": objects.discover,
    "patches": patches.discover,
}
"""By default they are tried in this order, and the first that suits the frames is taken."""
