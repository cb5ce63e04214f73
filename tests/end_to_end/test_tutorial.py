import re
import shlex
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_tutorial_prints_what_it_shows_and_names_the_segments(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "data_samples", "data_samples")
    page = (ROOT / "docs/tutorial.md").read_text()
    steps = re.findall(r"```sh\n(.*?)```\n\n```text\n(.*?)```", page, re.DOTALL)
    assert len(steps) == 3
    for commands, shown in steps:
        printed = "".join(command(*shlex.split(line)[1:]).stdout for line in commands.splitlines())
        assert set(shown.splitlines()) <= set(printed.splitlines())
    assert "species = Gentoo" in Path("out/penguins/report.html").read_text()

    (script,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(script, found := {})
    commonest = found["penguins"].groupby("segment")["species"].agg(lambda s: s.mode()[0])
    assert commonest.to_dict() == {
        "small, short-billed": "Adelie",
        "large, long-flippered": "Gentoo",
        "small, long-billed": "Chinstrap",
    }
    assert found["medians"]["body_mass_g"].idxmax() == "large, long-flippered"
