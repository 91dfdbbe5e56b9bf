import ipaddress
import os
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path

import psutil
import pytest
import ray

from metatransfer import InputError
from metatransfer.study.workers.ray.local_cluster import private_ray
from tests.study.helpers import assert_same_results, run, small

ROOT = Path(__file__).parents[4]
NETWORK_GUARD = """
import os, sys

def refuse_the_outside(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    if host not in (None, "localhost", "127.0.0.1", "::1"):
        with open(os.environ["NETWORK_LOG"], "a") as log:
            print("outside", host, file=log)
        raise OSError("refused by the test")

sys.addaudithook(refuse_the_outside)
with open(os.environ["NETWORK_LOG"], "a") as log:
    print("watching", file=log)
"""


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_the_command_starts_a_private_ray_and_gives_the_same_rows_as_without_ray(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(NETWORK_GUARD)
    (tmp_path / "study.yaml").write_text(str(small(trials=20)))
    home = tmp_path / "home"
    home.mkdir()
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)]),
        "NETWORK_LOG": str(tmp_path / "log"),
        "HOME": str(home),
        "RAY_ADDRESS": "127.0.0.1:9",
    }
    command = [Path(sys.executable).with_name("metatransfer"), "run", "study.yaml", "--no-report"]
    driver = psutil.Popen(
        [*command, "--device", "cpu", "--workers", "2"],
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.DEVNULL,
    )
    children, listeners, peers, niceness, homes = set(), set(), set(), set(), {}
    while driver.poll() is None:
        with suppress(psutil.NoSuchProcess):
            children.update(driver.children(recursive=True))
        for process in (driver, *children):
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                niceness.add(process.nice())
                homes[process.name()] = process.environ().get("HOME") or homes.get(process.name())
                for socket in process.net_connections("inet"):
                    if socket.status == psutil.CONN_LISTEN:
                        listeners.add(socket.laddr)
                    elif socket.raddr:
                        peers.add(socket.raddr)
        time.sleep(0.2)
    assert driver.returncode == 0
    assert niceness == {psutil.Process().nice()}
    assert Path(homes["raylet"]).name.startswith("mt-")
    assert len(listeners) >= 4
    assert all(is_loopback(address.ip) for address in listeners | peers)
    log = (tmp_path / "log").read_text().splitlines()
    assert len(log) >= 4
    assert set(log) == {"watching"}
    assert not [p for p in children if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    assert not (home / ".ray").exists()
    run(small(trials=20), tmp_path / "alone")
    assert_same_results(tmp_path / "results" / "small", tmp_path / "alone")


@pytest.mark.parametrize("failed_starts", [2, 3])
def test_a_start_that_times_out_is_tried_again_and_leaves_no_process(monkeypatch, failed_starts):
    started, notices = [], []

    def start(**_):
        command = ["sleep", "600"]
        started.append(ray._private.services.start_ray_process(command, "raylet", False).process)
        if len(started) <= failed_starts:
            raise Exception("The current node timed out during startup.")

    monkeypatch.setattr(ray, "init", start)
    refusal = pytest.raises(InputError, match=r"Ray did not start in 3 attempts.*--workers 0")
    with refusal if failed_starts == 3 else nullcontext(), private_ray(say=notices.append):
        assert [process.poll() for process in started] == [-9, -9, None]
    assert len(notices) == 2 and [process.poll() for process in started] == [-9] * 3
