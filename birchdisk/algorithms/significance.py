"""Whether a count is too high to be chance."""

import math

# Chance gives that once in 100,000, which allows for the many files and places tried in an update.
MIN_SURPRISE = 11.5


def surprise(n_hits: float, n_trials: float, chance: float) -> float:
    """Chernoff's bound: so many hits have a probability of at most exp(-surprise)."""
    share = min(n_hits / n_trials, 1.0)
    if share <= chance:
        return 0.0
    sides = ((share, max(chance, 1e-300)), (1 - share, 1 - chance))
    return n_trials * sum(seen * math.log(seen / usual) for seen, usual in sides if seen)
