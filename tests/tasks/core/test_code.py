"""What a user's file imports, and which edits change the identity of its classes."""

import os
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

from metatransfer import InputError
from metatransfer.study.config.resolve import Resolver
from metatransfer.tasks.core import code_reader, loader
from metatransfer.tasks.core.code import OWN_CODE, Code, hash_definition

RIVALS = '''"""Three rivals."""
import math, json
import numpy as np
from helper import scale

STEP = 2
TABLE = np.arange(3)
LIMITS = {"low": 0}
LIMITS["high"] = 9

def shared(x):
    return x * STEP

class PC:
    """The first."""
    def fit(self):
        edges = shared(scale("a"))
        return edges, LIMITS

class GES(PC):
    pass

class Dagma:
    def fit(self):
        import scipy
        return TABLE, math.pi, 0.3

if __name__ == "__main__":
    print(Dagma())
'''
HELPER = "FACTOR = 1\nSPARE = 1\ndef scale(x):\n    return FACTOR * x\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def write(files):
    for name, source in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(source)


def read(reference):
    return loader.read_code(reference, code_reader.CodeReader())


def call(reference):
    Resolver().load_code(reference)
    return loader.installed(reference)()


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("STEP = 2", "# a comment\n\n\nSTEP = (\n  2\n)", ""),
        ('"""The first."""', "", ""),
        ("    pass", '    """Only a docstring."""', ""),
        ('scale("a")', "scale(u'a',)", ""),
        ("import math, json\nimport numpy as np", "import numpy as np\nimport math", ""),
        ("print(Dagma())", "print(PC())", ""),
        ("class GES", "import pandas\ndef edges():\n    return json, pandas\nclass GES", ""),
        ("SPARE = 1", "SPARE = 2", ""),
        ("def shared(x):", "def shared(x: np.ndarray) -> float:", ""),
        ("STEP = 2", "STEP = 2\nif typing.TYPE_CHECKING:\n  import pandas", ""),
        ("STEP = 2", "STEP = 2; ROOT = math.sqrt(STEP)", ""),
        ("0.3", "0.4", "Dagma"),
        ("arange(3)", "arange(4)", "Dagma"),
        ("import math,", "import cmath as math,", "Dagma"),
        ("    pass", "    x = 1", "GES"),
        ("return edges,", "return -edges,", "PC GES"),
        ("STEP = 2", "STEP = 2.0", "PC GES"),
        ("FACTOR = 1", "FACTOR = 2", "PC GES"),
        ("= 9", "= 8", "PC GES Dagma"),
        ("SPARE = 1", "import os; os.environ['A'] = 'b'", "PC GES Dagma"),
        ("STEP = 2", "STEP = 2; _ = np.seterr(all='raise')", "PC GES Dagma"),
        ("class GES", "@shared\ndef registered(): pass\nclass GES", "PC GES Dagma"),
    ],
)
def test_an_edit_changes_only_the_classes_that_depend_on_it(old, new, changed):
    assert (RIVALS + HELPER).count(old) == 1
    write({"a/rivals.py": RIVALS, "a/helper.py": HELPER})
    write({"b/moved.py": RIVALS.replace(old, new), "b/helper.py": HELPER.replace(old, new)})
    assert changed.split() == [
        name
        for name in ("PC", "GES", "Dagma")
        if read(f"a/rivals.py:{name}").identity != read(f"b/moved.py:{name}").identity
    ]


@pytest.mark.parametrize(
    "source",
    [
        "def f(): return globals()['g']()\ndef g(): return 1",
        "def f(): return eval('g()')\ndef g(): return 1",
        "class B: pass\nclass C(B): x = 1\ndef f(): return B.__subclasses__()",
        "items = [2, 3]\nlast = items.pop(1)\ndef g(): return last\ndef f(): return items",
        "import random\nA = random.sample([2], 1)\ndef g(): return A\ndef f(): return random",
        "K = 1\nclass S:\n  x: tuple['K']\ndef f(): return S",
        "R = []\nclass A:\n  R.append(1)\ndef f(): return R",
        "R = {}\nclass A:\n  R['a'] = 1\ndef f(): return R",
        "from registry import add\nclass A:\n  x = add(1)\ndef f(): pass",
        "import torch\nOLD = torch.set_num_threads(1)\ndef g(): return OLD\ndef f(): pass",
        "A1 = A0 = int\n@g.register\ndef f(x: A1): pass",
        "K = 1\nclass S:\n  x: 'K'\ndef f(): return S",
    ],
)
def test_code_that_is_reached_without_its_name_counts(source):
    edited = source.replace("1", "0")
    assert hash_definition(source.encode(), "f") != hash_definition(edited.encode(), "f")


def test_a_class_counts_that_a_base_in_another_module_registers():
    write({"base.py": "ALL = []\nclass Base:\n  def __init_subclass__(cls): ALL.append(cls)"})
    identities = set()
    for rate in (1, 2):
        write({"m.py": f"import base\nclass A(base.Base): x = {rate}\ndef f(): return base.ALL"})
        identities.add(read("m.py:f").identity)
    assert len(identities) == 2


def test_the_parts_name_modules_and_libraries_in_every_process():
    write({"rivals.py": RIVALS, "helper.py": HELPER})
    assert set(read("rivals.py:PC").parts) == {OWN_CODE, "helper.py"}
    dagma = read("rivals.py:Dagma")
    assert set(dagma.parts) == {OWN_CODE, "numpy", "scipy"}
    assert dagma.parts[OWN_CODE] == hash_definition(RIVALS.encode(), "Dagma")
    assert read("rivals:Dagma").identity == dagma.identity
    script = (
        "from metatransfer.tasks.core.code_reader import CodeReader\n"
        "print(CodeReader().read_file('rivals.py', 'Dagma').identity)"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    assert dagma.identity in str(
        subprocess.check_output([sys.executable, "-c", script], env=environment)
    )


def test_a_library_counts_by_its_version_and_is_not_sent(monkeypatch):
    record = "libs/Some_Lib-1.0.dist-info"
    write({"libs/somelib.py": "def f(): return 1", f"{record}/RECORD": "somelib.py,,"})
    write({f"{record}/METADATA": "Name: Some-Lib\nVersion: 1.0"})
    write({"somelib.py": "def f():\n    import somelib, absent\n    return somelib.f()"})
    write({"other/m.py": "def f():\n    import somelib"})
    monkeypatch.syspath_prepend("libs")
    for code in map(read, ("somelib.py:f", "other/m.py:f")):
        assert code.parts["Some-Lib"] == "1.0" and len(code.parts) == 2 and len(code.files) == 1


def test_a_file_may_have_the_name_of_the_library_that_it_wraps():
    write({"scipy.py": "import scipy\ndef f(): return scipy.__version__"})
    assert call("scipy.py:f") == read("scipy.py:f").parts["scipy"]


def test_a_function_of_a_library_is_named_by_its_module():
    assert "numpy" in Resolver().load_code("numpy.linalg:norm").parts
    assert loader.installed("numpy.linalg:norm")([3, 4]) == 5
    with pytest.raises(InputError, match="No module named 'nowhere'"):
        Resolver().load_code("nowhere.near:f")


USES_VALUE = {
    "beside": {"s/m.py": "import value\ndef f(): return value.V"},
    "lazily": {"s/m.py": "def f():\n  from value import V\n  return V"},
    "after finally": {"s/m.py": "try: from value import V\nfinally: pass\ndef f(): return V"},
    "star": {"s/m.py": "from value import *\ndef f(): return V"},
    "relative": {"s/m.py": "from . import value\ndef f(): return value.V"},
    "in a package": {"s/m.py": "from .value import V\ndef f(): return V", "s/__init__.py": ""},
    "by text": {"s/m.py": "import importlib\ndef f(): return importlib.import_module('value').V"},
    "by a computed name": {
        "s/m.py": "from importlib import import_module\n"
        "def f(kind='a'): return import_module(f'models.{kind}').V",
        "s/models/a.py": "from value import V",
    },
    "by a star and a list": {
        "s/m.py": "from pack import *\ndef f(): return a.V",
        "s/pack/__init__.py": "__all__ = ['a']",
        "s/pack/a.py": "from value import V",
    },
    "in turn": {
        "s/m.py": "import pack.inner.b\ndef f(): return pack.inner.b.V",
        "s/pack/__init__.py": "from value import V",
        "s/pack/inner/b.py": "from .. import V",
    },
    "in a circle": {
        "s/m.py": "import value\nW = value.V\ndef f():\n  from other import W\n  return W",
        "s/other.py": "from m import W",
    },
    "from the working directory": {"s/m.py": "from s.value import V\ndef f(): return V"},
    "from an added folder": {
        "s/m.py": "import sys, os\nHERE = os.path.dirname(__file__)\nsys.path.append(HERE + '/x')\n"
        "import far\ndef f(): return far.V",
        "s/x/far.py": "from value import V",
    },
}


@pytest.mark.parametrize("files", USES_VALUE.values(), ids=USES_VALUE)
def test_local_modules_count_and_run_from_their_bytes(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "value", stale := type(sys)("value"))
    before, codes = set(sys.modules), []
    for number in (1, 2):
        write({**files, "s/value.py": f"V = {number}"})
        assert call("s/m.py:f") == number
        codes.append(read("s/m.py:f"))
    assert codes[0].identity != codes[1].identity
    Path("s").rename("gone")
    loader.install("s/m.py:f", Code({}, codes[0].files))
    assert loader.installed("s/m.py:f")() == 1 and sys.modules["value"] is stale
    assert all(name.startswith("_metatransfer_") for name in set(sys.modules) - before)


def test_a_module_of_a_local_package_runs_within_it():
    write({"home/p/__init__.py": "", "home/p/v.py": "V = 3"})
    write({"home/p/q/m.py": "from ..v import V\ndef f(): return V"})
    code = Resolver(home=Path("home")).load_code("p.q.m:f")
    assert loader.installed("p.q.m:f")() == 3 and set(code.parts) == {OWN_CODE, "p/v.py"}


def test_a_file_and_its_package_may_have_any_name():
    write({"my-lab/__init__.py": "", "my-lab/v.py": "V = 3"})
    write({"my-lab/try 1.5.py": "from .v import V\ndef f(): return V"})
    assert call("my-lab/try 1.5.py:f") == 3


def test_each_folder_has_its_own_modules_and_data(monkeypatch):
    main = "def f():\n  import utils\n  return utils.NAME, utils.DATA.read_text()"
    for name in "ab":
        utils = f"import pathlib\nNAME = {name!r}\nDATA = pathlib.Path(__file__).parent / 'x.csv'"
        write({f"{name}/m.py": main, f"{name}/utils.py": utils, f"{name}/x.csv": name})
        Resolver().load_code(f"{name}/m.py:f")
    monkeypatch.chdir("a")
    assert [loader.installed(f"{name}/m.py:f")() for name in "ab"] == [("a", "a"), ("b", "b")]


def test_numbas_cache_does_not_outlive_an_edit_of_another_module():
    kernel = "import numba\nfrom value import V\n@numba.njit(cache=True)\ndef g(): return V\n"
    write({"m.py": f"{kernel}def f(): return g()"})
    for number in (1, 2):
        write({"value.py": f"V = {number}"})
        assert call("m.py:f") == number


def test_a_process_that_the_code_starts_runs_its_present_version():
    from joblib.externals.loky import ProcessPoolExecutor

    write({"m.py": "def f():\n  import value\n  return value.V"})
    with ProcessPoolExecutor(1) as pool:
        for number in (1, 2):
            write({"value.py": f"V = {number}"})
            Resolver().load_code("m.py:f")
            assert pool.submit(loader.installed("m.py:f")).result() == number


def test_a_traceback_shows_the_lines_that_ran():
    write({"m.py": "def f():\n  import helper", "helper.py": "1 / 0  # as it was"})
    Resolver().load_code("m.py:f")
    write({"helper.py": "# as it is"})
    with pytest.raises(ZeroDivisionError) as raised:
        loader.installed("m.py:f")()
    assert "# as it was" in "".join(traceback.format_exception(raised.value))


def test_too_many_modules_are_refused(monkeypatch):
    monkeypatch.setattr(code_reader, "MAX_FILES", 2)
    write({"m.py": "import a, b", "a.py": "", "b.py": ""})
    with pytest.raises(InputError, match="beyond the limit of 2 files"):
        read("m.py:f")


@pytest.mark.parametrize(("value", "counts"), [("1", False), ("self.resources", True)])
def test_a_request_for_resources_counts_only_where_it_is_read(value, counts):
    requests = ["", "resources = {'cores': 4}", "@property\n    def resources(self): return {}"]
    sources = (f"class A(B):\n    {r}\n    def run(self): return {value}" for r in requests)
    assert len({hash_definition(each.encode(), "A") for each in sources}) == (3 if counts else 1)
