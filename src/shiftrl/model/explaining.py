"""`shiftrl.explain`: what changed, with no policy trained."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from shiftrl._compilation import single_precision
from shiftrl._errors import InputError
from shiftrl._progress import shown_on_terminal
from shiftrl.data.domain import check_domain_count
from shiftrl.data.logs import Logs, Source, is_log, read_logs
from shiftrl.data.trajectories import Trajectories
from shiftrl.model.explanation import Explanation
from shiftrl.model.history import choose_window
from shiftrl.model.model import FALSE_ALARM_RATE, fit_model


@single_precision
def explain(
    data: Mapping[str, Trajectories] | Source,
    seed: int = 0,
    false_alarm_rate: float = FALSE_ALARM_RATE,
) -> Explanation:
    """Find the graph that the named domains share, and the mechanisms in which they differ.

    `false_alarm_rate` is the chance allowed of reporting any change that is not there.
    `data` may also be anything that `read_logs` takes, such as a path or a DataFrame.
    """
    if is_log(data) or (isinstance(data, Mapping) and any(map(is_log, data.values()))):
        data = read_logs(data)
    check_domain_count(data)
    if not 0 < false_alarm_rate < 1:
        raise InputError(f"false_alarm_rate must lie between 0 and 1, got {false_alarm_rate}")
    for name, log in data.items():
        if not isinstance(log, Trajectories):
            raise InputError(
                f"domain {name!r} is a {type(log).__name__}, not Trajectories; "
                "shiftrl.collect gathers them from an environment"
            )
    named = {str(name): log for name, log in data.items()}
    with shown_on_terminal():
        window = choose_window(named, np.random.default_rng(seed))[0].layout.window
        found = fit_model(named, window, seed, false_alarm_rate=false_alarm_rate).explanation
    notes = data.notes if isinstance(data, Logs) else []
    return replace(found, cautions=(*found.cautions, *notes))
