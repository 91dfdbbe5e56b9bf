"""The commands of docs/cluster.md, from its text. Those that reach or end machines are parsed."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
import ray
from click.testing import CliRunner
from moto.core import DEFAULT_ACCOUNT_ID
from moto.core.base_backend import BackendDict
from moto.server import ThreadedMotoServer
from moto.ssm.models import ssm_backends
from ray.autoscaler._private.aws.config import bootstrap_aws
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.scripts import scripts, symmetric_run

from metatransfer.study.config.yaml_reader import read_document
from metatransfer.study.workers.ray.local_cluster import confinement
from tests.study.helpers import assert_same_results, run, small
from tests.study.workers.ray.helpers import eventually, free_port

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[4]
BIN = Path(sys.executable).parent
STUDY = small(sweep={})
# `ray exec` runs its command here, to the end and on a core. The others are only written down.
STAND_INS = """
set -eu
record() { printf '%q ' "$@" >>recorded; echo >>recorded; }
make() { record make "$@"; }
scontrol() { printf '127.0.0.1\\n127.0.0.2\\n'; }
srun() { record "${@:2}"; }
ray() {
    case $1 in
        get-auth-token | job) command ray "$@" ;;
        rsync-up) record ray "$@"; cp "$3" ~/ ;;
        exec) record ray "$@"; local job=${3/--no-wait/}; eval "${job/cuda/cpu}" ;;
        *) record ray "$@" ;;
    esac
}
"""
# The setting that keeps Ray on loopback also makes its command line refuse a second node.
RAY_ON_LOOPBACK = """
import types
from ray.scripts import scripts
constants = vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True}
scripts.ray_constants = types.SimpleNamespace(**constants)
scripts.main()
"""


def recipe(heading):
    page = (ROOT / "docs/cluster.md").read_text()
    return re.search(f"## {heading}\n.*?```\\w+\n(.*?)```", page, re.S)[1]


def run_script(script, folder):
    """Returns the commands that were written down."""
    (folder / ".venv/bin").mkdir(parents=True)
    (folder / ".venv/bin/activate").touch()
    done = subprocess.run(["bash", "-c", STAND_INS + script], cwd=folder, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return [shlex.split(line) for line in (folder / "recorded").read_text().splitlines()]


def parsed(command):
    """The options of a command of Ray's, which is not run."""
    assert command[0] == "ray"
    return scripts.cli.commands[command[1]].make_context(command[1], command[2:]).params


@pytest.fixture(scope="module")
def environment():
    """A home without a token, and a mock of AWS, which is all that any client can reach."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with confinement():
        del os.environ["RAY_AUTH_TOKEN"]
        os.environ.pop("RAY_AUTH_MODE", None)
        os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        os.environ |= {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
        os.environ["MOTO_IAM_LOAD_MANAGED_POLICIES"] = "true"
        BackendDict.reset()  # Another test may have made its IAM without them.
        yield
    server.stop()


@pytest.fixture(scope="module")
def head(environment, tmp_path_factory):
    """The page's two machines. They block, so that they can be ended by their ids."""
    token, *nodes, _ = [
        line.split("#")[0] for line in recipe("Machines that you have").splitlines()
    ]
    subprocess.run(token, shell=True, check=True)
    port, dashboard = free_port(), free_port()
    extras = [f"--port {port} --dashboard-port {dashboard} --num-cpus 0", "--num-cpus 1"]
    with ExitStack() as stack:
        for node, extra in zip(nodes, extras, strict=True):
            log = tmp_path_factory.mktemp("node") / "log"
            command = f"{node} {extra} --dashboard-agent-listen-port {free_port()} --block"
            arguments = command.replace("HEAD:6379", f"127.0.0.1:{port}").split()
            process = subprocess.Popen(
                [sys.executable, "-c", RAY_ON_LOOPBACK, *arguments[1:]],
                stdout=stack.enter_context(log.open("w")),
                stderr=subprocess.STDOUT,
                env=os.environ | {"PYTHONUNBUFFERED": "1"},
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            eventually(lambda p=process, log=log: p.poll() or "--block" in log.read_text())
            assert process.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{dashboard}"


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (tmp_path / "study.yaml").write_text(json.dumps(STUDY))
    shutil.copy(ROOT / "cluster.yaml", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_machines_that_you_have(head, checkout):
    command = recipe("Machines that you have").splitlines()[-1].split("#")[0]
    subprocess.run([*command.split(), "--no-report"], check=True)
    assert_same_results(checkout / "results/small", run(STUDY, checkout / "expected").folder)


def test_the_same_file_runs_as_a_ray_job(head, checkout):
    def count_actors():
        listing = ["ray", "list", "actors", "--address", head, "--format", "json"]
        return subprocess.check_output(listing, text=True).count('"class_name": "Actor"')

    before = count_actors()
    command = ["metatransfer", "run", "study.yaml", "--out", checkout / "out", "--no-report"]
    submit = ["ray", "job", "submit", "--address", head, "--working-dir", ".", "--"]
    done = subprocess.run([*submit, *command], capture_output=True, text=True)
    assert "small is finished" in done.stdout, done.stdout + done.stderr
    assert count_actors() > before
    assert_same_results(checkout / "out", run(STUDY, checkout / "expected").folder)


def test_aws_from_nothing(head, checkout, monkeypatch):
    script = recipe("AWS, from nothing")
    ec2 = boto3.Session(region_name="us-west-2").client("ec2")
    image = ec2.describe_images()["Images"][0]["ImageId"]
    parameters = ssm_backends[DEFAULT_ACCOUNT_ID]["us-west-2"]
    answer = SimpleNamespace(response_object=lambda *_: {"Value": image}, type="String")
    published = {re.search(r"/aws/service/\S+ami-id", script)[0]: answer}
    monkeypatch.setattr(parameters, "get_parameter", published.get)
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", head)
    make, *commands = run_script(script, checkout)
    assert "samples to converge" in (checkout / "report/index.html").read_text()
    subprocess.run([*make, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
    assert [command[1] for command in commands] == ["up", "rsync-up", "exec", "down"]
    assert all(parsed(command)["cluster_config_file"] == "cluster.yaml" for command in commands)

    config = prepare_config(read_document(checkout / "cluster.yaml"))
    validate_config(config)
    monkeypatch.setattr("time.sleep", lambda _: None)  # Ray waits for its new role to spread.
    [group] = ec2.describe_security_groups(GroupNames=["metatransfer"])["SecurityGroups"]
    assert "0.0.0.0" not in str(group["IpPermissions"]) and len(group["IpPermissions"]) == 2
    for node in bootstrap_aws(config)["available_node_types"].values():
        assert node["node_config"]["ImageId"] == image
        assert node["node_config"]["SecurityGroupIds"] == [group["GroupId"]]


def test_slurm(environment, checkout, monkeypatch):
    job = {"SLURM_JOB_NODELIST": "n[1-2]", "SLURM_JOB_NUM_NODES": "1", "SLURM_CPUS_PER_TASK": "3"}
    for name, value in job.items():
        monkeypatch.setenv(name, value)
    [command] = run_script(recipe("Slurm"), checkout)
    given = []

    def write_down(arguments, **_):
        given.append(arguments)
        return SimpleNamespace(returncode=0)

    stand_in = SimpleNamespace(run=write_down, CalledProcessError=subprocess.CalledProcessError)
    monkeypatch.setattr(symmetric_run, "subprocess", stand_in)
    monkeypatch.setattr(symmetric_run, "check_ray_already_started", lambda: False)
    monkeypatch.setattr(sys, "argv", command)
    assert CliRunner().invoke(scripts.cli.commands[command[1]], command[2:]).exit_code == 0
    start, driver, _ = given
    assert (parsed(start)["head"], parsed(start)["num_cpus"]) == (True, 3)
    assert driver == ["metatransfer", "run", "study.yaml", "--address", "127.0.0.1:6379"]


def test_the_kuberay_image_installs_as_the_aws_nodes_do_and_needs_no_gpu_to_build():
    config, lines = read_document(ROOT / "cluster.yaml"), recipe("KubeRay").splitlines()
    assert lines[0] == f"FROM rayproject/ray:{ray.__version__}-py311-gpu"
    assert [line[4:] for line in lines if line.startswith("RUN")] == config["setup_commands"][:1]
