"""A function computes in the job what it computes here, or is refused with the value's name."""

import linecache
import sys

import pytest

import gpujob
from gpujob.sdk.define.functions import calls
from tests.support.operator_tools import installed

FUNCTIONS = '''
import contextlib, functools, math, os, random, xml.dom.minidom
from collections import OrderedDict as Ordered, defaultdict
from os import environ
from pathlib import Path
from random import random as draw

STEPS, SEEN, SIZES, HERE = 3, [], {"a": (1, math.inf)}, Path("a/b")
ALIAS, COUNTS, REGISTRY = SEEN, defaultdict(lambda: 7), {}
os.environ["ONLY_IN_THIS_TEST"] = "set"

def steps(n=STEPS, *, seen=SEEN):
    seen.append(n)
    return n

def scaled(by):
    def decorate(function):
        REGISTRY[function.__name__ + str(len(REGISTRY))] = function
        @functools.wraps(function)
        def wrapper(*args):
            wrapper.calls += 1
            return by * function(*args)
        wrapper.calls = 0
        return wrapper
    return decorate

@scaled(STEPS)
def factorial(n):
    return n * factorial(n - 1) if n else 1

def counter(start):
    def add():
        nonlocal start
        start += 1
    return add, lambda: start

@functools.lru_cache(maxsize=5)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

@contextlib.contextmanager
def noting(word="in"):
    yield word + str(STEPS)

@functools.singledispatch
def kind(value):
    return "any"

@kind.register
def _(value: int):
    return "int"

def old(): return "old"
kept = old
def old(): return "new"

STEPS = 100
(add, read), (_, other) = counter(0), counter(50)
double, triple = (lambda x: 2 * x), (lambda x: 3 * x)
add(), factorial(1), steps()

def main():
    text = """a
    b"""
    add(), random.seed(1)
    def inner(x: "int | None" = None):
        return xml.dom.minidom.parseString("<t/>").firstChild.tagName
    with noting() as word:
        return [
            steps(), ALIAS, factorial(2), factorial.calls, sorted(REGISTRY), read(), other(),
            fibonacci(9), fibonacci.cache_info().maxsize, word, kind(1), kind(""), kept(), old(),
            double(1), triple(1), COUNTS[0], Ordered(SIZES)["a"], text, inner(), HERE.name, draw(),
            environ["ONLY_IN_THIS_TEST"], eval("STEPS"), functools.partial(steps, 5)(),
        ]
'''

CLASSES = """
import abc, argparse, collections, copy, enum, functools, pickle, typing
from dataclasses import InitVar, asdict, dataclass, field, fields, replace
from typing import ClassVar, Generic, NamedTuple, Optional, Protocol, TypedDict, TypeVar

LR, T = 0.1, TypeVar("T")

class Config:
    lr, steps, gone = LR, 3, 1
    __secret = 4
    def secret(self): return self.__secret
    @property
    def twice(self): return 2 * self.lr
    @functools.cached_property
    def once(self): return [self.lr]
    @staticmethod
    def static(): return LR
    @classmethod
    def make(cls): return cls()

class Mode(enum.Enum):
    A = LR
    B = enum.auto() if LR is None else 2
    ALSO = 2
    def label(self): return self.name.lower()

class Planet(enum.Enum):
    EARTH = (6, 7)
    def __init__(self, mass, radius): self.mass = mass

class Word(str, enum.Enum):
    YES = "yes"

Access = enum.IntFlag("Access", "READ WRITE")
Pair = collections.namedtuple("Pair", "a b", defaults=[LR])

class Point(NamedTuple):
    x: float = LR
    def far(self): return self.x * 10

@dataclass(frozen=True, order=True)
class Base:
    lr: float = LR
    sizes: list = field(default_factory=lambda: [1], metadata={"help": "h"})
    total: ClassVar[int] = 0
    def child(self): return Child(mode=Mode.A)

@dataclass(frozen=True)
class Child(Base):
    mode: Mode = Mode.B
    limit: Optional[int] = None
    parent: Optional["Base"] = None
    scale: InitVar[int] = 2
    def __post_init__(self, scale): self.sizes.append(scale)

class Model(abc.ABC, Generic[T]):
    known = []
    def __init_subclass__(cls, *, tag):
        cls.tag = tag
        Model.known.append(cls)
    @abc.abstractmethod
    def size(self): return 1

class Small(Model[int], tag="s"):
    __slots__ = ("width",)
    def size(self): return super().size() + self.width

class Counting(type):
    made = 0
    def __init__(cls, *args): Counting.made += 1

class Counted(metaclass=Counting): ...
class Failure(Exception): ...
class Row(TypedDict):
    a: int
@typing.runtime_checkable
class Sized(Protocol):
    def size(self): ...

LR = 0.5
Config.lr, Base.lr, Child.total, Mode.A.note = 0.001, 0.002, 9, "n"
Config.steps += 1
Config.late = lambda self: "late"
del Config.gone
SMALL, CHILD, OPTIONS = Small(), Child(lr=3), argparse.Namespace(a=Mode.B)
SMALL.width = 4

def main():
    one = Config.make()
    return repr([
        Config.lr, one.steps, one.twice, one.once, one.static(), one.secret(), one.late(),
        hasattr(one, "gone"), Mode.A.value, Mode.A.note, Mode.ALSO.label(), Planet.EARTH.mass,
        Word.YES == "yes", int(Access.READ | Access.WRITE), Pair(1), Point().far(), Point(),
        Base.lr, Base(), Base() < Base(2), Base().child(), asdict(replace(CHILD, limit=1, scale=1)),
        Child.total, fields(Child)[1].metadata["help"], pickle.loads(pickle.dumps(CHILD)) == CHILD,
        typing.get_type_hints(Child)["limit"] == Optional[int],
        typing.get_type_hints(Child)["parent"] == Optional[Base],
        [cls.tag for cls in Model.known], SMALL.size(), sorted(Model.__abstractmethods__),
        Counted.made, issubclass(Failure, Exception), Row(a=1), isinstance(SMALL, Sized), OPTIONS,
    ])
"""

ANNOTATIONS = """
from __future__ import annotations
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Optional
import gpujob

@dataclass
class Inner:
    where: Path

@dataclass
class Arguments:
    limit: Optional[int] = None
    inner: Optional[Inner] = None
    shared: ClassVar[int] = 1

def helper(client: gpujob.Client = None, other: NotDefined = None): ...

def main() -> Optional[list]:
    @dataclass
    class Local:
        where: Optional[Path] = None
    helper()
    hints = [typing.get_type_hints(one) for one in (Arguments, Local, main)]
    inner = typing.get_args(hints[0]["inner"])[0]
    return [[sorted(one) for one in hints], typing.get_type_hints(inner)["where"].__name__]
"""

OTHER_MODULES = """
import decimal, string
import settings, tools
from settings import OPTIONS, TABLE, Limits

def patched(): return "patched"

settings.LR = 0.001
settings.COMPUTED = 5
settings.NEW = 1
setattr(settings, "NA" + "ME", "other")
Limits.steps = 9
OPTIONS.width = 64
TABLE["b"] = 2
settings.LAYERS[0]["size"] = 8
settings.set_seed(7)
def configure():
    loaded = settings.LOADED
    loaded.load("x")
configure()
tools.original = patched
string.only_in_this_test = "set"

@tools.logged
def main():
    TABLE["c"] = 3
    return [tools.report(), OPTIONS.width, string.only_in_this_test]
"""

CHANGED_INDIRECTLY = """
import os
os.environ["ONLY_IN_THIS_TEST"] = "set"
import computed
from computed import Rates, RUN

def tune(module): module.STEPS = 1

for name, value in {"LR": 0.5}.items():
    setattr(computed, name, value)
tune(computed)
Rates.change(0.25)
computed.MODEL["width"] = 8
computed.TIMES.update(epochs=2)
RUN.override(name="b")

def main():
    return [computed.LR, computed.STEPS, computed.TWICE, Rates.decay, computed.MODEL["width"],
            computed.TIMES["epochs"], RUN.name, computed.TOLD, computed.NEXT - os.getpid()]
"""
MODULES = {
    "computed": """
        import datetime, math, os, threading
        PROCESS = os.getpid()
        LR = 2 ** -3
        STEPS = int(1e3)
        TWICE = 2 * STEPS
        NEXT = PROCESS + 1
        TOLD = os.environ.get("ONLY_IN_THIS_TEST")
        MODEL = {"activation": math.tanh, "width": 1}
        TIMES = {"limit": datetime.timedelta(1), "epochs": 1}
        class Rates:
            decay = 1 / 10
            @classmethod
            def change(cls, decay): cls.decay = decay
        class Run:
            def __init__(self): self.name, self.lock = "a", threading.Lock()
            def override(self, **values): vars(self).update(values)
        RUN = Run()
    """,
    "settings": """
        import os
        LR, COMPUTED, SEED = 0.1, 1 + 1, int("1")
        NAME = "a"
        TABLE = {"a": 1}
        LAYERS = [dict(size=1)]
        PROCESS = os.getpid()
        class Limits:
            steps = 1
        class Options:
            def __init__(self): self.width = 1
            def load(self, name): self.name = name
        OPTIONS, LOADED = Options(), Options()
        def set_seed(seed):
            global SEED
            SEED = seed
    """,
    "tools": """
        import os
        import settings as s
        def original(): return "original"
        def logged(function):
            def wrapper(): return ["logged", function()]
            return wrapper
        def report(table=s.TABLE):
            return [s.LR, s.COMPUTED, s.NEW, s.NAME, s.SEED, s.Limits.steps, s.OPTIONS.width,
                    table, s.LAYERS, s.LOADED.name, original(), s.PROCESS == os.getpid()]
    """,
}
SCRIPTS = {
    "functions": FUNCTIONS,
    "classes": CLASSES,
    "annotations": ANNOTATIONS,
    "other modules": OTHER_MODULES,
    "modules changed indirectly": CHANGED_INDIRECTLY,
    "a seed in a function": """
        import random
        def prepare(): random.seed(1)
        def start(): prepare()
        start()
        def main(): return random.random()
    """,
    "nothing but builtins": "def main(): return len('a')",
    "a name in a string": "KEY, A = 'A', 1\ndef main(): return globals().get(KEY)",
    "a seed": "import random\nrandom.seed(1)\nrandom.random()\ndef main(): return random.random()",
}


@pytest.fixture(params=["this", pytest.param("3.9", marks=pytest.mark.cluster)])
def python(request):
    if request.param == "this":
        return sys.executable
    return installed(f"python={request.param}") / "bin/python"


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_computes_what_it_computes_here(script, result, python, monkeypatch, name):
    monkeypatch.setenv("ONLY_IN_THIS_TEST", "")
    monkeypatch.setattr("string.only_in_this_test", "", raising=False)
    main = script(SCRIPTS[name], **MODULES).main
    assert result(calls.variables_for(main, {}), python) == main()


def test_a_script_that_sets_no_seed_leaves_each_pod_its_own_numbers(script, result):
    text = """
        import random
        own = random.Random()
        own.seed(1)
        def prepare(): random.seed(1)
        def another_job(): prepare()
        def main(): return random.random()
    """
    entries = calls.variables_for(script(text).main, {})
    assert result(entries) != result(entries)


@pytest.mark.parametrize("line", ["RANK = int(os.getenv('RANK', 0))", "from ranks import RANK"])
def test_a_global_that_holds_this_machines_rank_is_named(script, line):
    ranks = "import os\nRANK = int(os.environ.get('RANK', 0))"
    main = script(f"import os\n{line}\ndef main(): return RANK", ranks=ranks).main
    with pytest.warns(UserWarning, match="RANK is 0 on this machine"):
        gpujob.job(main)


def test_what_the_script_only_reads_of_a_module_stays_the_pods_own(script, result):
    machine = """
        import os, random, types
        OPTIONS = types.SimpleNamespace(name="a", process=os.getpid())
        TABLE = {"name": "a", "process": os.getpid()}
        WORDS = [random.randbytes(9).hex() for _ in range(30_000)]
    """
    text = """
        import os, machine
        name = machine.OPTIONS.name + machine.TABLE["name"] + str(len(machine.WORDS))
        def main(): return {machine.OPTIONS.process, machine.TABLE["process"]} == {os.getpid()}
    """
    assert result(calls.variables_for(script(text, machine=machine).main, {}))


def test_a_sweep_fills_paths_dataclasses_and_namespaces(script, result):
    text = """
        import argparse, dataclasses, pathlib
        @dataclasses.dataclass(frozen=True)
        class Options:
            lr: float
            folder: pathlib.Path
        GIVEN = argparse.Namespace(options=Options("{lr}", pathlib.Path("/runs/{lr}")))
        GIVEN.itself = GIVEN
        def main(given): return given.options
    """
    module = script(text)
    [job] = gpujob.sweep(gpujob.job(module.main, args={"given": module.GIVEN}), {"lr": [0.1]})
    assert result(job.spec.env) == {"lr": 0.1, "folder": "/runs/0.1"}


def test_newer_syntax_and_types_travel_too(script, result):
    text = """
        import copy, typing
        from dataclasses import KW_ONLY, dataclass
        @dataclass(slots=True, frozen=True)
        class Options:
            a: int | None = 1
            _: KW_ONLY
            b: list[int] = (2,)
        OPTIONS = Options(b=3)
        def main():
            match copy.deepcopy(OPTIONS):
                case Options(a):
                    return repr([a, OPTIONS, Options(), typing.get_type_hints(Options)["a"]])
    """
    main = script(text).main
    assert result(calls.variables_for(main, {})) == main()


def test_a_class_that_a_library_makes_is_made_again(script, result):
    text = """
        import attrs, pydantic
        from typing import Optional
        WIDTH = 4
        class Inner(pydantic.BaseModel):
            width: int = WIDTH
        class Settings(pydantic.BaseModel):
            inner: Optional[Inner] = None
            name: str = pydantic.Field("a")
            @pydantic.field_validator("name")
            @classmethod
            def loud(cls, name): return name + SUFFIX
        @attrs.define
        class Other:
            size: int = attrs.field(default=2)
            def more(self): return self.size + self.extra
        SUFFIX, Other.extra = "!", 5
        GIVEN = Settings(inner={})
        def main():
            return [Settings(name="b").model_dump(), GIVEN.inner.width, Other().more()]
    """
    main = script(text).main
    assert result(calls.variables_for(main, {})) == main()
    with pytest.raises(gpujob.InvalidJob, match="WIDTH is assigned again"):
        gpujob.job(script(text + "    WIDTH = 5").main)


@pytest.mark.torch
def test_torchs_modules_decorators_and_loader_workers_compute_the_same(script, result):
    text = """
        import torch
        torch.backends.cudnn.benchmark = True
        torch.manual_seed(1)
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x): return x * FACTOR
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(1, 1)
            @torch.no_grad()
            def forward(self, x): return Double.apply(self.layer(x))
        class Data(torch.utils.data.Dataset):
            def __len__(self): return 2
            def __getitem__(self, at): return torch.tensor([at * FACTOR], dtype=KIND)
        FACTOR, KIND, NET = 2, torch.float32, Net()
        def main(**workers):
            noise = torch.rand(1)
            outputs = [NET(x + noise) for x in torch.utils.data.DataLoader(Data(), **workers)]
            return [(y.item(), y.requires_grad) for y in outputs], torch.backends.cudnn.benchmark
    """
    module = script(text)
    try:
        workers = {"num_workers": 1, "multiprocessing_context": "spawn"}
        assert result(calls.variables_for(module.main, workers)) == module.main()
    finally:
        module.torch.backends.cudnn.benchmark = False


def test_a_function_travels_from_notebook_cells_whose_source_is_only_in_memory(result, monkeypatch):
    notebook = {"__name__": "__main__"}
    cells = (
        "class Net:\n    def __call__(self):\n        return RATE * Options.scale\n",
        "RATE = 0.5\nclass Options:\n    scale = 2",
        "async def train():\n    return Net()()\n",
    )
    for number, cell in enumerate(cells):
        name = f"<cell {number}>"
        monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(True), name))
        exec(compile(cell, name, "exec"), notebook)
    assert result(calls.variables_for(notebook["train"], {})) == 1.0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = threading.Lock()", "the variable a cannot be sent: .*lock.*inside the function"),
        ("class a: held = [threading.Lock()]", r"a\.held cannot be sent"),
        ("def a(b=threading.Lock()): ...", "the default of b in a cannot be sent"),
        ("a = (n for n in [1])", "the variable a cannot be sent"),
        ("a = random.Random(0).randbytes(9_000_000)", "the variable a cannot .*120,000 bytes"),
        ("def b(): yield\na = contextlib.contextmanager(b)", "variable a .* has wrapped b"),
        ("exec('def a(): ...')", "prompt keeps no source of a"),
        ("import other as a; a.b = threading.Lock()", r"the variable other\.b cannot be sent"),
    ],
)
def test_what_cannot_travel_is_refused_by_name(script, text, message):
    module = script(f"import contextlib, random, threading\n{text}\ndef main(): a", other="")
    with pytest.raises(gpujob.InvalidJob, match=message):
        gpujob.job(module.main)


def test_an_edit_to_the_file_is_not_sent_in_place_of_the_function(script, result, tmp_path):
    main = script("def main():\n    return 1 + len('a')").main
    (tmp_path / "script.py").write_text("def main():\n    return 1 - len('a')\n")
    with pytest.raises(gpujob.InvalidJob, match="has changed since main was defined"):
        gpujob.job(main)
    (tmp_path / "script.py").write_text("# It only moved.\ndef main():\n    return 1 + len('a')")
    assert result(calls.variables_for(main, {})) == 2
