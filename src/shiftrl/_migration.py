"""From each released format of stored agents to the present one.

Objects are migrated as plain `Node`s, innermost first, before any class is made. The numbers here
are the constants of the release that wrote the format.
"""

import itertools
import re
from dataclasses import dataclass
from typing import Any, final

import numpy as np


@final
@dataclass(frozen=True)
class Node:
    """A stored object: its class's tag, and its fields."""

    tag: str
    fields: dict[str, Any]


_TAGS_OF_VERSION_1 = {
    "AdaRL": "adarl",
    "AnyLook": "nearest-transform",
    "Choices": "discrete-actions",
    "Compass": "registration",
    "Controls": "continuous-actions",
    "Look": "observation-transform",
    "LRMax": "lrmax",
    "LRMaxQInit": "lrmaxqinit",
    "MaxQInit": "maxqinit",
    "MiSSVAE": "miss-vae",
    "RawView": "raw-features",
    "RecallView": "recent-transitions",
    "RMax": "rmax",
    "SafeRMax": "safe-rmax",
    "Senses": "preprocessor",
    "Sight": "pixel-state-estimator",
    "SignedRMax": "signed-rmax",
    "Skill": "conditioned-network",
    "StateView": "state-features",
}
"""Version 1 stored the names of classes. The others became tags as `QNetwork` did `q-network`."""

_FIELDS_OF_VERSION_1 = {
    "backdrop": "background",
    "compass": "registration",
    "haunts": "occupancy",
    "looks": "transforms",
    "mark_count": "pixel_count",
    "padded_backdrop": "padded_background",
    "senses": "preprocessor",
    "skills": "policies",
}

_ADDED_TO_VERSION_1: dict[str, dict[str, Any]] = {
    "ActorCritic": {"log_spread_range": (-5.0, 1.0)},
    "AdaptedPolicy": {"expected_return": (-np.inf, np.inf), "source": None},
    "AdaRL": {
        "members": 3,
        "most_disagreement": 0.05,
        "caution": 0.5,
        "random_shares": (0.4, 0.02),
        "setback": 0.25,
        "remembered_rows": 4000,
    },
    "CAVIA": {"tasks": 32, "inner_discount": 0.9},
    "Column": {"lateral_gain": 0.25},
    "Compass": {
        "weights": (2.0, 3.0, 2.0, 10.0),
        "chance_agreement": 2.0,
        "oblique_evidence": 0.02,
        "picture_leads": (0.4, 3.0),
        "needed_leads": (1.0, 3.0),
    },
    "DQN": {"exploration": 0.2, "weight_decay": 0.0, "bins": 0, "action_gap": 0.5},
    "Explanation": {
        "history": (0, 0),
        "untestable": (),
        "deviations": {},
        "changed_at": {},
    },
    "Interface": {"logged": ()},
    "Look": {"most_misfit": 0.04, "most_strays": 0.4, "costs": (3.0, 3.0, 12.0, 1.5)},
    "Mechanisms": {"noise_floor": 0.02, "outlier": 3.0},
    "MiSSVAE": {"learning_rate": 6e-3, "prediction_weight": 0.3, "sparsity_weight": 0.01},
    "MQL": {"kept_rows": 8000, "batch_size": 128, "exploration": 0.2, "rows_per_update": 10},
    "ObservedStates": {"origin": None},
    "PQN": {"exploration": 0.2},
    "PSM": {"inverse_temperature": 10.0, "teacher_share": 1 / 3},
    "QNetwork": {"branches": None},
    "RecallView": {"limit": 8.0},
    "SAC": {
        "layer_norm": True,
        "pessimism": 1.0,
        "recency": 0.0,
        "exploration": 0.2,
        "plateau": 0.0,
        "warm_up_rows": 8192,
        "target_entropy": -1.0,
    },
    "SafeRMax": {"unseen_chance": 0.0},
    "Trajectories": {"times": None, "input_names": ()},
    "Vectors": {"dtype": "float32"},
}

_CRITERIA_OF_VERSION_1 = {
    "misfit_chance": 0.002,
    "misfit_margin": 1.25,
    "ending_surprise": 10.0,
    "extrapolation_error": 0.25,
    "transfer_error": 0.03,
    "fewest_transitions": 10,
    "action_evidence": 4.0,
    "widest_error": 0.3,
    "range_tolerance": 0.1,
    "error_cost": 0.1,
    "least_share": 0.5,
    "brief_gain": 3.0,
}


def from_version_1(name: str, fields: dict[str, Any]) -> Node:
    """The object that version 1 stored as the class `name`. Its `fields` are migrated already."""
    fields = {_FIELDS_OF_VERSION_1.get(key, key): value for key, value in fields.items()}
    fields |= _ADDED_TO_VERSION_1.get(name, {})
    if {"seed", "steps", "perception"} <= fields.keys():  # Any transfer method.
        fields["samples"] = None
    match name:
        case "MQL" | "Senses":
            fields["extractor"] = fields.pop("view")
        case "Choices":
            sizes, starts = (fields["count"],), (fields["start"],)
            fields = {"sizes": sizes, "starts": starts, "shape": (), "dtype": "int64"}
        case "Vectors":
            fields |= {"own_names": fields["names"], "categories": ((),) * len(fields["names"])}
        case "StateView":
            fields |= {"window": _window(len(fields["centre"]), ()), "limit": 1e9}
            fields |= {"actions": None, "idle": None, "gaps": None}
        case "Weights":
            fields = {key: value[:, None] for key, value in fields.items()}  # One member.
        case "Layout":
            fields |= _layout(fields["states"], fields["actions"], fields.pop("categories"))
        case "Calibration":
            fields["usual_error"] = np.zeros_like(fields["inflation"])
            fields["lasting_error"] = np.zeros_like(fields["transfer_error"])
        case "Model":
            blurs = fields["calibration"].fields.pop("misses_rare_rewards")
            fields["can_imagine"] = not (fields.pop("has_rare_causes") or blurs)
            fields["prior"] = _prior(fields["fit"].fields["factors"])
        case "Skill":
            fields["extractor"], _ = fields.pop("view"), fields.pop("imagined")
            fields["coverage"] = _coverage(fields.pop("reach"), fields["model"])
            fields |= {"trials": None, "criteria": Node("criteria", _CRITERIA_OF_VERSION_1)}
    spelled = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", name).lower()
    return Node(_TAGS_OF_VERSION_1.get(name, spelled), fields)


def _window(states: int, actions: tuple[tuple[int, ...], ...]) -> Node:
    fields = {"states": ((),) * states, "actions": actions, "state_lags": 0, "action_lags": 0}
    return Node("window", fields)


def _layout(
    states: tuple[str, ...], actions: tuple[str, ...], values: np.ndarray
) -> dict[str, Any]:
    unbounded = np.outer([-np.inf, np.inf], np.ones(len(states) + len(actions) + 1))
    return {
        "window": _window(len(states), (tuple(map(int, values)),) * len(actions)),
        "plausible": unbounded,
        "momentum": np.zeros(len(states), bool),
        "ending_reward": None,
        "external": np.zeros(len(states), bool),
    }


def _prior(sources: np.ndarray) -> Node:
    spread = 2.0 * (sources.std(1, dtype=float) + 1e-6)
    covariance = spread[..., None] ** 2 * np.eye(sources.shape[-1])
    return Node("belief", {"mean": sources.mean(1, dtype=float), "covariance": covariance})


def _coverage(reach: np.ndarray, model: Node) -> Node:
    """A grid over the box that θ was clipped to, so that θ still goes unchanged inside it."""
    axes = model.fields["calibration"].fields["axes"].fields
    low, high = (reach * np.sqrt(axes["importance"]))[:, axes["block"] != 2]
    each = max(2, int(1024 ** (1 / max(len(low), 1))))
    grid = np.array(list(itertools.product(*np.linspace(low, high, each).T)), np.float32)
    spacing = float(np.linalg.norm(high - low)) / (each - 1) / 2
    return Node(
        "coverage", {"points": np.pad(grid, ((0, 0), (0, 8 - len(low)))), "spacing": spacing}
    )
