"""Where the candidate draws other random numbers than the baseline does from the same seed."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from torchtrend.diagnosis.program_results import Controls
from torchtrend.model.observed import Draw, Followed, Key, Observation


def lines_that_draw_otherwise(
    reference: Mapping[Key, Observation], candidate: Followed
) -> list[str | None]:
    """Return the lines at which both builds draw, but by other ops, so that nothing is replayed."""
    ops: dict[str | None, list[Any]] = defaultdict(list)  # by line, each op with its numbers
    for seen in reference.values():
        if seen.kind == "draw":
            ops[seen.source].append(json.loads(seen.name)[:2])

    def is_of_another_stream(draw: Draw) -> bool:
        """False of the same op with another rate or range, which is a change."""
        rates = [numbers for op, numbers in ops[draw.source] if op == draw.op]
        return json.loads(draw.name)[1] in rates or not rates

    unmatched = (draw for draw in candidate.draws if draw.outcome == "unmatched")
    return [draw.source for draw in unmatched if ops[draw.source] and is_of_another_stream(draw)]


def first_other_draw(candidate: Followed, controls: Controls, by_seeds: bool) -> Draw | None:
    """Return the first draw that differs, unless it does between two runs of the baseline too."""
    unsteady = {draw.source for draw in controls.nudged.draws} if controls.nudged else set()
    draws = (draw for draw in candidate.draws if draw.outcome == "replayed" or by_seeds)
    return next((draw for draw in draws if draw.source not in unsteady), None)
