"""Lifelong RL on discrete tasks: exact distances, Lipschitz RMax, and safe transfer."""

from shiftrl.data.mdp import MDP
from shiftrl.lifelong._refutation import Refutation
from shiftrl.lifelong.agent import Agent, RMax, load
from shiftrl.lifelong.distances import (
    dissimilarity,
    model_distance,
    true_d_max,
    true_max_gain,
    value_gap_bound,
)
from shiftrl.lifelong.lipschitz_rmax import LRMax, LRMaxQInit, MaxQInit
from shiftrl.lifelong.planning import optimal_return, solve
from shiftrl.lifelong.running import Result, run, run_seeds
from shiftrl.lifelong.safe_rmax import SafeRMax
from shiftrl.lifelong.signed_rmax import SignedRMax

__all__ = [
    "MDP",
    "Agent",
    "LRMax",
    "LRMaxQInit",
    "MaxQInit",
    "RMax",
    "Refutation",
    "Result",
    "SafeRMax",
    "SignedRMax",
    "dissimilarity",
    "load",
    "model_distance",
    "optimal_return",
    "run",
    "run_seeds",
    "solve",
    "true_d_max",
    "true_max_gain",
    "value_gap_bound",
]
