"""Trains one of d3rlpy's methods for `offline_peers.py`, in d3rlpy's own environment.

It writes the policy as ONNX at each checkpoint, and the CPU seconds that it took to get there.
"""

import sys
import time
from functools import partial
from pathlib import Path

import d3rlpy
import numpy as np
import torch
from d3rlpy import preprocessing

CHECKPOINTS, STEPS_EACH = 4, 5000

if __name__ == "__main__":
    method, seed, discount, data, stem = sys.argv[1:]
    # d3rlpy hands over a traced function, which only the older exporter takes.
    torch.onnx.export = partial(torch.onnx.export, dynamo=False)
    d3rlpy.seed(int(seed))
    dataset = d3rlpy.dataset.MDPDataset(**np.load(data))
    algorithm = getattr(d3rlpy.algos, f"{method}Config")(
        gamma=float(discount),
        observation_scaler=preprocessing.StandardObservationScaler(),
        action_scaler=preprocessing.MinMaxActionScaler(),
        reward_scaler=preprocessing.StandardRewardScaler(),
    ).create()
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    seconds, began = [], time.process_time()
    for epoch, _ in algorithm.fitter(dataset, CHECKPOINTS * STEPS_EACH, STEPS_EACH, **quiet):
        seconds.append(time.process_time() - began + sum(seconds[-1:]))
        algorithm.save_policy(f"{stem}-{epoch}.onnx")
        began = time.process_time()
    np.savetxt(Path(f"{stem}.txt"), seconds)
