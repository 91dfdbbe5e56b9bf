import os
import subprocess

import psutil

from metatransfer.study.workers.processes import ProcessFamily


def test_a_process_that_is_still_loading_its_program_is_ended_and_a_stranger_is_not(monkeypatch):
    family = ProcessFamily()
    member = subprocess.Popen(["sleep", "60"], env=os.environ | family.environment)
    stranger = subprocess.Popen(["/bin/sleep", "60"], env={})
    blank_answers = iter(range(5))

    def blank_at_first(read, blank):
        def answer(process):
            is_loading = process.pid == member.pid and next(blank_answers, None) is not None
            return blank if is_loading else read(process)

        return answer

    monkeypatch.setattr(psutil.Process, "environ", blank_at_first(psutil.Process.environ, {}))
    monkeypatch.setattr(psutil.Process, "cmdline", blank_at_first(psutil.Process.cmdline, []))
    try:
        family.end()
        assert (member.poll(), stranger.poll()) == (-9, None)
    finally:
        for process in member, stranger:
            process.kill()
            process.wait()
