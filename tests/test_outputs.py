import pytest

from metatransfer.errors import InputError
from metatransfer.outputs import check_not_input


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "runs.csv"
    path.write_text("size,loss\n")
    (tmp_path / "copy.csv").write_text("size,loss\n")
    (tmp_path / "symbolic.csv").symlink_to(path)
    (tmp_path / "hard.csv").hardlink_to(path)
    (tmp_path / "here").symlink_to(tmp_path)
    return path


@pytest.mark.parametrize(
    "output", ["runs.csv", "symbolic.csv", "hard.csv", "here/runs.csv", "new/../runs.csv"]
)
def test_an_input_is_known_by_any_path(runs, output):
    with pytest.raises(InputError, match=f"Writing {output} would replace the input {runs}"):
        check_not_input(output, ["missing.csv", runs])


@pytest.mark.parametrize("output", ["copy.csv", "missing.csv", "s3://bucket/runs.csv"])
def test_any_other_output_is_allowed(runs, output):
    check_not_input(output, ["missing.csv", "a,b" * 1000, runs])
