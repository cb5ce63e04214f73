"""The commands, and the arguments that each takes besides its options."""

from typing import NamedTuple


class Command(NamedTuple):
    about: str
    # Of a command that takes the usual options and writes an OUT: which of ARGUMENTS it needs.
    needs: tuple[str, ...] = ()
    makes_model: bool = True
    size_keyword: str = "k"  # what a number was meant for, if it is passed as the output


ARGUMENTS = {"inputs": "INPUT", "model": "MODEL", "output": "-o OUT"}
ALL_COMMANDS = {
    "cluster": Command("cluster files of any size, and label every row", ("inputs",)),
    "predict": Command("label new rows with a saved model", ("inputs", "model")),
    "update": Command(
        "bring a model up to date with a folder, and label the new rows",
        ("inputs", "model", "output"),
    ),
    "rollback": Command("undo the last update of OUT: its model, report and labels"),
    "recluster": Command("another k or method from the saved summary, with no scan", ("model",)),
    "dedup": Command(
        "mark the rows that nearly repeat an earlier row, or a row of a reference",
        ("inputs",),
        makes_model=False,
        size_keyword="similarity",
    ),
    "sample": Command(
        "choose rows that cover the input, or equally many from each cluster",
        ("inputs",),
        makes_model=False,
        size_keyword="n",
    ),
    "inspect": Command("what an input, a model or an OUT holds, and what a run would do"),
    "report": Command("write OUT/report.html, a page that shows a result"),
    "sweep": Command("cluster once for each memory budget, and find the smallest that is enough"),
    "generate": Command("write test data of any size"),
    "compile": Command("compile the kernels now, as when building a container image"),
}
COMMANDS = tuple(name for name, command in ALL_COMMANDS.items() if command.needs)
MODEL_COMMANDS = tuple(name for name in COMMANDS if ALL_COMMANDS[name].makes_model)
CURATING = tuple(name for name in COMMANDS if name not in MODEL_COMMANDS)
