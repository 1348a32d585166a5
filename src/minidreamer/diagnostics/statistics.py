"""Summaries that leave out NaN, which marks what is missing, and stay quiet if nothing is left."""

import warnings
from typing import Any

import numpy as np

_STUDENT = (np.nan, 12.706, 4.303, 3.182)  # 97.5% quantiles by degrees of freedom


def mean(x: Any, axis: int | None = None) -> Any:
    return ratio(np.nansum(x, axis, np.float64), np.sum(~np.isnan(x), axis))


def ratio(above: Any, below: Any) -> Any:
    return above / np.where(below == 0, np.nan, below)


def quartiles(x: Any) -> Any:
    """[N, samples] -> [2, N], the lower and the upper."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanpercentile(x, (25, 75), axis=1)


def margin(samples: Any) -> float:
    """Half the width of Student's 95% interval for the mean. NaN for fewer than two samples."""
    samples = np.asarray(samples)[~np.isnan(samples)]
    if (free := len(samples) - 1) < 1:
        return np.nan
    # The series of Cornish and Fisher is within 0.3% from four degrees of freedom on.
    student = _STUDENT[free] if free < 4 else np.polyval([2.56, 2.82, 2.37, 1.96], 1 / free)
    return float(student * samples.std(ddof=1) / np.sqrt(len(samples)))


def leading(flags: Any) -> int:
    """How many are true before the first that is not."""
    return int(np.cumprod(flags).sum())
