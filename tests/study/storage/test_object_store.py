import itertools
import subprocess
import sys
import threading
import time

import boto3
import pandas as pd
import pytest
from moto.server import ThreadedMotoServer
from typer.testing import CliRunner

import metatransfer
from metatransfer import InputError
from metatransfer.analysis.results.folder import Folder
from metatransfer.study.cli.app import app
from metatransfer.study.storage import locks
from metatransfer.study.workers.worker import Worker
from tests.study.helpers import KEYS, run, small, table
from tests.study.storage import gcs_server
from tests.study.storage import test_long_runs as long_runs

_BUCKETS = itertools.count()
SECRET = "hush-hush"  # With a hyphen, it cannot occur by chance in a base64 image.


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def uri(endpoint):
    bucket = f"bucket{next(_BUCKETS)}"
    url = f"http://{endpoint}"
    client = boto3.client(
        "s3", "us-east-1", endpoint_url=url, aws_access_key_id="key", aws_secret_access_key=SECRET
    )
    client.create_bucket(Bucket=bucket)
    options = f"endpoint_override={endpoint}&scheme=http&region=us-east-1"
    return f"s3://key:{SECRET}@{bucket}/study?{options}"


def test_a_study_is_run_extended_shown_and_reported_in_a_bucket(uri, undisturbed):
    run(small(trials=2, replicates=3), uri)
    assert not run(small(trials=27), uri).running
    folder = Folder(uri)
    for name, keys in KEYS.items():
        rows = pd.read_parquet(folder.path(name), filesystem=folder.filesystem)
        expected = table(undisturbed, name)
        stored = rows.sort_values(keys, ignore_index=True)[expected.columns]
        pd.testing.assert_frame_equal(stored, expected, check_exact=True)
    shown = [CliRunner().invoke(app, [command, uri]).output for command in ("status", "report")]
    assert "is finished: 8 of 8 runs, 54 of 54 trials, in s3://bucket" in shown[0]
    assert "/study/report/index.html" in shown[1]
    page = folder.read("report/index.html").decode()
    assert "samples to converge" in page and SECRET not in page + "".join(shown)
    assert folder.entries("report/figures") and folder.has("search/journal.log")
    assert metatransfer.replay(uri, table(undisturbed, "runs")["run_id"][0]).identical


def test_on_googles_store_other_files_are_seen_in_subfolders_and_our_own_are_not_taken_for_them():
    with subprocess.Popen([sys.executable, gcs_server.__file__], stdout=subprocess.PIPE) as server:
        try:
            options = f"endpoint_override=127.0.0.1:{int(server.stdout.readline())}&scheme=http"
            theirs, ours = (f"gs://anonymous@bucket/{name}?{options}" for name in ("a", "ab"))
            Folder(theirs).write("photos/2026/cat.png", b"cat")
            with pytest.raises(InputError, match="holds other files"):
                run(small(), theirs)
            assert run(small(), ours).runs == 8
            Folder(ours).remove("manifest.json")
            assert run(small(replicates=5), ours).runs == 10
            assert metatransfer.verify(ours).is_intact
        finally:
            server.terminate()


def test_a_missing_bucket_or_folder_gets_a_message(uri):
    with pytest.raises(InputError, match="Cannot write s3://absent"):
        run(small(), uri.replace("@bucket", "@absent"))
    with pytest.raises(InputError, match="not a results folder"):
        metatransfer.status(uri)


def test_a_file_uri_is_a_local_folder(tmp_path):
    assert run(small(), tmp_path.as_uri()).folder == tmp_path


def test_a_subfolder_keeps_the_options_of_its_uri(uri):
    Folder(Folder(uri).subfolder("a")).write("b", b"content")
    assert Folder(uri).read("a/b") == b"content"


def test_a_living_drivers_lease_keeps_others_out(uri, monkeypatch, tmp_path):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 6)
    run(small(), uri)
    folder = Folder(uri)
    with locks.locked(folder):
        for machine in ("same", "other"):
            if machine == "other":
                monkeypatch.setattr(locks, "_local_lock", lambda lease: tmp_path / lease)
            assert metatransfer.status(uri).running
            with pytest.raises(InputError, match="Another"):
                run(small(), uri)
        folder.check_lock()
    assert not metatransfer.status(uri).running


def test_a_dead_drivers_lease_lapses_and_on_the_same_machine_at_once(uri, monkeypatch, tmp_path):
    monkeypatch.setattr(locks, "_local_lock", lambda lease: tmp_path / lease)
    for term, lease in ((3600, "here"), (1, "elsewhere")):
        monkeypatch.setattr(locks, "LEASE_SECONDS", term)
        monkeypatch.setattr(time, "sleep", lambda _: threading.Event().wait(0.1))
        (tmp_path / "here").touch()
        Folder(uri).write(f".leases/{lease}", b"")
        assert run(small(), uri).runs == 8


def test_a_driver_that_has_lost_its_lease_writes_no_more(uri, monkeypatch):
    def losing_the_lease(self, runs, compute=Worker.compute):
        for lease in Folder(uri).entries(".leases"):
            Folder(uri).remove(f".leases/{lease}")
        return compute(self, runs)

    monkeypatch.setattr(Worker, "compute", losing_the_lease)
    with pytest.raises(InputError, match="taken it over"):
        run(small(), uri)
    assert metatransfer.status(uri).runs == 0


@pytest.mark.slow
@pytest.mark.usefixtures("without_child")
def test_a_run_goes_on_from_a_bucket_and_keeps_its_files_there(uri, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "walk.py").write_text(long_runs.SOURCE)
    long_runs.interrupt(out=uri)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another node"))
    run(long_runs.STUDY, uri)
    folder, [run_id] = Folder(uri), metatransfer.load(uri)["run_id"]
    assert (tmp_path / "steps").read_text() == "1234456" and not folder.top_names("running")
    for name, text in long_runs.FILES.items():
        assert folder.read(f"files/{run_id}/{name}").decode() == text
