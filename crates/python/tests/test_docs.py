import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.parametrize("page", ["tutorial.md", "operators.md", "arrays.md", "profiling.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.S)
    assert examples
    names = {}
    for number, example in enumerate(examples, 1):
        if "import torch" in example:
            pytest.importorskip("torch")
        exec(compile(example, f"{page}, example {number}", "exec"), names)
