"""Each cell computes on one kind of device, which is chosen here once and kept with its results.

The devices round differently, and pretraining can magnify that. So a search whose trials were
spread over both would compare them on different models. No choice here reads a clock.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from metatransfer.analysis.results.manifest import Manifest, roots_of
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.scheduler.pools import runs_here
from metatransfer.study.workers.allowance import usable_cores
from metatransfer.study.workers.placement import Placement
from metatransfer.tasks.core.cost import Resources
from metatransfer.tasks.core.gpus import count_gpus

_START_SECONDS = 20.0
"""Starting CUDA and compiling its kernels is guessed to take this long."""
_TRIALS_A_BATCH = 8


@dataclass(frozen=True)
class DeviceChoice:
    """Gives cells their devices. `asked` is the user's option, and `placement` what works here."""

    asked: str
    placement: Placement
    say: Callable[[str], None]

    def assign(self, cells: Sequence[CellPlan], results: Results) -> list[CellPlan]:
        """Return the cells, each with its device. A control or a front has that of its search."""
        if self.placement.device == "cpu":
            return list(cells)
        able = [c for c in cells if any(c.task.gpu_cost(corner.values) for corner in c.corners)]
        chosen = {cell.id for cell in able}
        if self.asked == "auto" and able:
            kept = _kept_devices(results)
            new = [cell for cell in able if cell.id not in kept and not cell.record.follows]
            chosen = self._sooner_on_gpus(new, results.manifest.replicates)
            chosen |= {key for key, device in kept.items() if device == "cuda"}
            chosen |= {cell.id for cell in able if any(_requested_gpus(cell))}
            roots = roots_of(cell.record for cell in cells)
            chosen = {cell.id for cell in able if roots[cell.id].cell_id in chosen}
        return [replace(cell, device="cuda") if cell.id in chosen else cell for cell in cells]

    def store(self, growing: Sequence[CellPlan], manifest: Manifest) -> Manifest:
        """Return the manifest with the devices of the `growing` cells. Raise if a GPU is missed."""
        stored, has_choice = manifest.devices, self.placement.device != "cpu"
        devices = {cell.id: cell.device for cell in growing if has_choice or cell.id in stored}
        moved = [device for key, device in devices.items() if stored.get(key, device) != device]
        if self.asked == "auto" and "cpu" in moved:
            raise InputError(
                f"Unfinished cells were begun on a GPU ({len(moved):,} of them), and none can be "
                "used here. Go on where there is one, or say --device cpu, whose rounding differs."
            )
        if moved:
            self.say(f"Cells change their device, and so their rounding: {len(moved):,} of them.")
        return manifest.model_copy(update={"devices": {**stored, **devices}})

    def placement_for(self, growing: Sequence[CellPlan]) -> Placement:
        """Return the placement with what these cells need. Without a GPU, it starts sooner."""
        on_gpus = [cell for cell in growing if cell.device == "cuda"]
        if not on_gpus:
            return replace(self.placement, device="cpu", gpu_fraction=None)
        # A user's task takes a GPU by a request, also where it has made none itself.
        own = {Resources(gpu=1) for cell in on_gpus if _requested_gpus(cell)}
        is_mixed = any("cpu" in cell.devices for cell in growing)
        largest = max(c.task.cost(corner.values).memory for c in on_gpus for corner in c.corners)
        requests = self.placement.requests | own
        return replace(self.placement, requests=requests, is_mixed=is_mixed, gpu_run_bytes=largest)

    def _sooner_on_gpus(self, cells: Sequence[CellPlan], replicates: int) -> set[str]:
        """Return the cells that the cost model expects the GPUs to end before the cores would."""
        if not cells:
            return set()
        if runs_here(self.placement):
            return _worth_moving(cells, replicates, usable_cores(), count_gpus())
        from metatransfer.study.workers.ray.cluster import connected

        with connected(self.placement, self.say) as cluster:
            nodes = cluster.nodes.values()
            cores, gpus = sum(node.cores for node in nodes), sum(node.gpus for node in nodes)
            chosen = _worth_moving(cells, replicates, cores, gpus)
            if chosen and (fault := cluster.gpu_fault()):
                self.say(f"The CPU is used in place of the GPU: {fault}.")
                return set()
        return chosen


def _kept_devices(results: Results) -> dict[str, str]:
    """Return the device of each cell that has one. Its rows tell it, if it was given no choice."""
    runs = results.read("runs", ["cell_id", "device"]).drop_duplicates()
    of_trials = dict.fromkeys(results.read("trials", ["cell_id"])["cell_id"], "cpu")
    of_runs = dict(zip(runs["cell_id"], runs["device"], strict=True))
    return {**of_trials, **of_runs, **results.manifest.devices}


def _requested_gpus(cell: CellPlan) -> list[float | None]:
    """Return the GPUs that a user's task asks for at each corner. Other work gives none."""
    requests = (cell.task.cost(corner.values).request for corner in cell.corners if corner.code)
    return [request.gpu for request in requests if request]


def _worth_moving(
    cells: Sequence[CellPlan], replicates: int, cores: float, gpus: float
) -> set[str]:
    if not (cores and gpus):
        return set()
    at_once = len(cells) * replicates
    savings = {c.id: _saving(c, replicates, min(cores, at_once), min(gpus, at_once)) for c in cells}
    chosen = {key for key, seconds in savings.items() if seconds > 0}
    if sum(savings[key] for key in chosen) < _START_SECONDS:
        chosen = set()
    # A user's task has no cost model, and has a path for a GPU only if it was written for one.
    return chosen | {cell.id for cell in cells if _requested_gpus(cell)}


def _saving(cell: CellPlan, replicates: int, cores: float, gpus: float) -> float:
    """Return by how many seconds the GPUs are forecast to end a cell before the cores would."""
    search, runs, batches = cell.record.search, replicates, 1.0
    if search:
        runs += search.repeats * search.trials * search.replicates
        batches += search.repeats * search.trials / _TRIALS_A_BATCH

    def saving(corner: int) -> float:
        settings = cell.corners[corner].values
        if not (on_gpu := cell.task.gpu_cost(settings)):
            return 0.0
        on_cores = runs * cell.task.cost(settings).seconds / cores
        return on_cores - (runs * on_gpu.seconds + batches * on_gpu.overhead) / gpus

    return fmean(map(saving, range(len(cell.corners))))
