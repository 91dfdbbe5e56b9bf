"""Figure 4 learns the causal variables together with their direction."""

import math
from collections.abc import Iterator
from functools import partial

import pyarrow.compute as pc
from matplotlib.figure import Figure

from metatransfer.analysis.figures.style import COLOURS, GREY, panels
from metatransfer.analysis.papers.claims import (
    REQUIRED_SHARE,
    Check,
    Claim,
    Reproduction,
    Studies,
    tuned_values,
)
from metatransfer.analysis.papers.drawing import draw_bands


def _draw(studies: Studies) -> Figure:
    cells = studies.all_cells()
    figure, axes = panels(["every run, with the decoder at −π/4", "", ""], (3.6, 3.4))
    first_runs = pc.field("run_id").isin(list(cells[0].runs["run_id"][:100]))
    traces = cells[0].results.read("traces", where=first_runs)
    angles = traces.pivot(index="episode", columns="run_id", values="angle")
    axes[0].plot(angles.index.to_numpy(float), angles, color=COLOURS[0], alpha=0.4, linewidth=0.8)
    for solution in (-math.pi / 4, math.pi / 4):
        axes[0].axhline(solution, color=GREY, linestyle=":", linewidth=1)
    axes[0].set_yticks([-math.pi / 4, 0, math.pi / 4], ["−π/4", "0", "π/4"])
    axes[0].set(xlabel="episode", ylabel="encoder's angle")
    for panel, name in zip(axes[1:], ("angle_error", "belief"), strict=True):
        draw_bands(panel, {cell.label(): cell for cell in cells}, cells[0].task.curve(name))
        if legend := panel.get_legend():
            legend.remove()
    if len(cells) > 1:
        figure.legend(*axes[1].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _claims(where: str, studies: Studies) -> Iterator[Claim]:
    checks, above_chance = [], []
    for cell in studies.all_cells():
        success = cell.estimate("success")
        measured = {
            "share of successes": success,
            "median angle error": cell.estimate("angle_error"),
            "median final belief": cell.estimate("final_belief"),
        }
        is_control = cell.record.settings.get("inner_lr") == 0
        passed = None if is_control else bool(success and success.value >= REQUIRED_SHARE)
        checks.append(Check.of(cell.label(), measured | tuned_values(cell), passed, cell))
        chance = float(cell.record.settings["angle_tolerance"] or 0) / (math.pi / 4)
        passed = None if is_control else bool(success and success.low > chance)
        above_chance.append(Check.of(cell.label(), {"chance": chance}, passed, cell))
    yield Claim(
        f"The regret recovers the causal variables and their direction{where} (Figure 4).",
        f"at least {REQUIRED_SHARE:.0%} of the runs end within 0.1 radians of a solution, with "
        "the belief on the side of that solution's direction",
        checks,
    )
    yield Claim(
        f"It does so more often than chance{where}.",
        "the interval of the share above lies over the share of all angles that are near a "
        "solution",
        above_chance,
    )


FIGURE_4 = Reproduction(
    "Figure 4: learning the causal variables",
    {
        "encoder": {
            "replicates": 100,
            "episodes": 1000,
            "search.trials": 48,
            "search.replicates": 16,
        }
    },
    _draw,
    partial(_claims, ""),
    (
        "The paper shows one run, and gives only the decoder's angle. We use the spline SCM with "
        "shifts within ±4, one hidden layer, and Adam at 0.02 on the angle and on γ. Each of 400 "
        "episodes first refits the conditionals for 5 steps on 128 new samples each, and then "
        "adapts on 200 samples in batches of 50, with Adam at 0.001.",
        "In the authors' code, and here unless stated, the marginals are `refitted` by EM and "
        "give the angle no gradient. The text differentiates the whole regret, with the marginals "
        "`adapted` like the conditionals. Either way the gradient does not pass through the inner "
        "steps.",
        "Every quarter turn of the total rotation is a solution, and an odd one swaps the "
        "variables. A decoder at −π/4 starts the encoder midway between two.",
    ),
    basis="the paper's description",
    differences=(
        "This is a smaller experiment that follows the text, with the choices below. [The "
        "next](#figure-4-authors) follows their notebook.",
    ),
)
FIGURE_4_AUTHORS = Reproduction(
    "Figure 4 with the authors' settings",
    {"encoder-authors": {"replicates": 100}},
    _draw,
    partial(_claims, ", with the authors' settings"),
    (
        "Their notebook runs once, on one cubic spline through 8 knots. The first arm has the "
        "spline that its seed gives, and the second has a new one for each run. The notebook "
        "itself warns that it may not work with another seed, and that the interventions' range "
        "may then need tuning. We do not tune it.",
        "Each of 1,000 episodes refits for 20 steps and adapts for 5, on 1,000 samples a step. "
        "Adam moves the angle at 0.01 and γ at 0.001, so the belief can reach only about 0.73.",
        "As in their code, a score is the mean over steps and samples, and the regret [mixes the "
        "exponentials of the losses](#figure-d2-authors).",
    ),
    basis="their code",
    differences=(
        "They fit each episode's marginals afresh, by up to 500 rounds of EM. We take 3 rounds "
        "from the marginals of the training distribution.",
        "They start Adam anew for each refit, and give each direction its own samples. Ours keeps "
        "its moments, and the directions share the samples.",
    ),
)
