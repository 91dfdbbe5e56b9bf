import math
from contextlib import closing

from metatransfer.study.config.resolve import Resolver
from metatransfer.study.workers.isolation import ChildProcess
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.task import RunInput
from tests.study.failures.helpers import unreliable


def test_a_child_that_prints_again_gives_only_the_new_text(tmp_path):
    settings = unreliable(tmp_path, {"fault": "other", "when": "always"})["settings"]
    resolved = Resolver()(settings)
    runs = [RunInput(resolved.values, ReplicateId(0, "evaluation", 0))]
    with closing(ChildProcess(("cpu", 1.0, 1), keeps_output=True)) as child:
        for _ in range(2):
            child.attempt(runs, resolved.code, limit=math.inf, patience=math.inf)
            assert child.take_output() == "before other\nfrom C\n"
