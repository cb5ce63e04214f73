"""The `sweep` command: one clustering for each budget and each combination of options.

`grid` lists the runs, `runs` performs one, `saved_runs` keeps their rows, `comparison` finds the
budget that is enough, and `chart` draws them. `command` puts these in order.
"""

from birchdisk.commands.sweep.command import Sweep, sweep

__all__ = ["Sweep", "sweep"]
