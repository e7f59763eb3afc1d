"""How sure the mean of a few episodes' returns is."""

import math
import statistics
from collections.abc import Sequence

_FIRST_T_QUANTILES = (12.706, 4.303, 3.182, 2.776, 2.571)  # Student's t at 0.975, for 1 to 5 degrees of freedom


def margin_of_error(values: Sequence[float], count: int | None = None) -> float:
    """Half the width of a 95% Student's t interval for the mean of `values`. It is infinite for a single one.

    `count` is how many of the values count as independent. By default, all do.
    """
    freedom = (len(values) if count is None else count) - 1
    if freedom < 1:
        return math.inf
    if freedom <= len(_FIRST_T_QUANTILES):
        quantile = _FIRST_T_QUANTILES[freedom - 1]
    else:
        quantile = 1.96 + 2.37 / freedom + 3.2 / freedom**2  # within 0.1% of the exact one
    return quantile * statistics.pstdev(values) / math.sqrt(freedom)
