"""Running a rewritten program in the test's own process, on a clock that only its work moves."""

import ast
import builtins
import textwrap
from collections import Counter, defaultdict
from types import SimpleNamespace

from torchtrend.worker.probe.program import channel, cores, costs, loops, rewriting, turns
from torchtrend.worker.probe.program.progress import progress

FILE = "train.py"


def run(monkeypatch, source, caps=None, main=2):
    """`caps` and `main` name loops by their line. With no caps, the program runs whole."""
    source = textwrap.dedent(source).strip()
    done = SimpleNamespace(seconds=0.0, calls=Counter(), events=defaultdict(list))

    def work(name, seconds, mark=None):
        def call(times=1):
            done.seconds += seconds * times
            done.calls[name] += 1
            if mark == "optimizer":
                progress.marks[mark] += 1
            elif mark:
                progress.totals = costs.add(progress.totals, {costs.EVALUATIONS: 1})

        return call

    tree = rewriting.rewrite(ast.parse(source), FILE)  # noqa: TID251
    sites = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    keys = {int(s[1].partition(":")[2]): s[0] for s in sites if type(s) is tuple and len(s) == 2}
    plan = {
        "caps": {keys[line]: cap for line, cap in (caps or {}).items()},
        "main": [keys[main]],
        "main_trains": True,
        "start_gate": [],
        "place": (0, 1),
        "device": "cpu",
        "warm_up": 1,
        "block": 10**9,
    }
    fakes = {
        "clock": lambda: done.seconds,
        "send": lambda what, **fields: done.events[what].append(fields),
        "gate": lambda **_: {"steps": 10**9},
        "claim": lambda: True,
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(channel, name, fake)
    monkeypatch.setattr(cores, "move_to", int)
    monkeypatch.setattr(turns.atexit, "register", id)
    for name in ("_loops", "_conditions"):
        monkeypatch.setattr(loops, name, {})
    for name in (rewriting.LOOP, rewriting.EVERY, rewriting.COMPARE):
        monkeypatch.setattr(builtins, name, None, raising=False)
    progress.reset()
    loops.install(turns.Follower(plan, turns.TurnTaker(plan)))
    done.variables = {
        "step": work("step", 0.01, "optimizer"),
        "predict": work("predict", 0.001),
        "evaluate": work("evaluate", 5.0, "evaluation"),
        "save": work("save", 2.0, "evaluation"),
        "time": lambda: done.seconds,
    }
    exec(compile(tree, FILE, "exec"), done.variables)
    done.plain_seconds, done.account = progress.plain_clock(), done.events["account"][-1]
    done.unreached = [line for cut in done.events["cut"] for line in cut["unreached"]]
    return done
