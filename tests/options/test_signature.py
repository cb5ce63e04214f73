import inspect
import pkgutil
import pydoc
import runpy
from pathlib import Path

import pytest

import birchdisk
from birchdisk.options.commands import COMMANDS
from birchdisk.options.declaration import OPTIONS

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_function_shows_exactly_the_options_that_it_takes(command):
    function = getattr(birchdisk, command)
    shown = inspect.signature(function).parameters.keys() & OPTIONS.keys()
    assert shown == {name for name, option in OPTIONS.items() if command in option.commands}
    page = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert all(f"    {name}: " in page for name in shown)
    assert "--" not in page  # keywords, not flags


def test_a_signature_rejects_a_wrong_keyword():
    inspect.signature(birchdisk.sweep).bind("in", "out", k=[2, 3], truth="digit", progress=True)
    with pytest.raises(TypeError, match="n_cluster"):
        inspect.signature(birchdisk.cluster).bind("in", "out", n_cluster=3)


def test_the_typed_keywords_are_current():
    writer = runpy.run_path(str(ROOT / ".ci" / "write_keywords.py"))
    assert writer["PATH"].read_text() == writer["source"](), "run: python .ci/write_keywords.py"


def test_no_module_can_shadow_a_public_name():
    modules = {module.name for module in pkgutil.iter_modules(birchdisk.__path__)}
    assert "cli" in modules and not modules & set(birchdisk.__all__)
