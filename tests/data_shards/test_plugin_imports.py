"""A plugin's imports of the user's other files give what plain Python gives."""

import subprocess
import sys
import traceback

import pytest

from data_shards.common.plugins.code import Code
from data_shards.common.plugins.importing import import_place

FILES = {
    "helper.py": "VALUE = 1\n__all__ = ['VALUE']",
    "pack/__init__.py": "VALUE = 2",
    "pack/inner.py": "import pack.other\nVALUE = 3",
    "pack/other.py": "import pack.inner\nVALUE = 4",
    "plugin.py": """\
import json, helper, os.path as paths
import pack.inner
import pack.other as other
from pack import inner as renamed
from helper import *
def later():
    import helper as local
    return local.VALUE
class Holder:
    import helper
FOUND = json.dumps([
    helper.VALUE, pack.VALUE, pack.inner.VALUE, other.VALUE, renamed.pack.other.VALUE, VALUE, later(),
    Holder.helper.VALUE, paths.sep, sorted(name for name in dir() if not name.startswith("__")),
])
""",
}


def imported(files):
    return import_place(
        Code(
            files={name: text.encode() for name, text in files.items()},
            origins={name: name for name in files},
        ),
        "plugin.py",
    )


def test_each_form_of_import_binds_what_python_binds(tmp_path):
    (tmp_path / "pack").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-c", "import plugin; print(plugin.FOUND)"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == imported(FILES).FOUND
    assert not {"helper", "pack"} & set(sys.modules)


def test_a_traceback_points_at_the_import_statement():
    with pytest.raises(ZeroDivisionError) as failure:
        imported({"plugin.py": "\n\nimport broken", "broken.py": "1 / 0"})
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(failure.tb)]
    assert ("plugin.py", 3) in frames
