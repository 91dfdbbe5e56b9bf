"""`make chaos`: all the studies in turn, until `--faults` faults have struck."""

import argparse
import itertools
import shutil
import tempfile
from pathlib import Path

from tests.chaos.faults import chaos
from tests.chaos.studies import STUDIES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("names", nargs="*", default=list(STUDIES))
    options = parser.parse_args()
    scratch = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"After a failure, the folders stay in {scratch}.")
    with chaos(scratch, options.seed, options.names) as run:
        for count, name in enumerate(itertools.cycle(options.names), 1):
            run.check(name)
            print(f"{count:3} {name:18} {run.faults.total():5} {dict(run.faults)}", flush=True)
            if run.faults.total() >= options.faults:
                break
    shutil.rmtree(scratch)
    print(f"{run.faults.total():,} faults, and every table equals that of an undisturbed run.")


if __name__ == "__main__":
    main()
