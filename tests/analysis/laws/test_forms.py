"""Laws with a floor, a break, or a sum of terms."""

import numpy as np
import pytest
from scipy import optimize, stats

from metatransfer.analysis.cells.series import Series
from metatransfer.analysis.laws.fitting import verdict
from metatransfer.analysis.laws.fitting.forms import Broken, Sum, WithFloor
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.laws.fitting.models import parameters_of
from metatransfer.analysis.laws.fitting.verdict import verdict_of
from metatransfer.analysis.stats.estimates import Undetermined
from tests.analysis.planted import GRID, WIDE, broken, fit_of, planted, summed

BROKEN = {"slope_before": 0.3, "slope_after": 1.2, "position": 60}


def fitted(seed, law, axes, **options):
    return fit_of(planted(seed, lambda _: law(*axes), sizes=axes[0], **options), *axes)


@pytest.mark.parametrize(
    ("form", "law", "axes", "truth", "options"),
    [
        (Broken, broken, [WIDE], BROKEN, {}),
        (Sum, summed, GRID, {"exponent": 0.7, "floor": 2}, {}),
        (
            WithFloor,
            lambda x: 400 + 8 * x,
            [WIDE],
            {"exponent": 1, "floor": 400},
            {"searches": 3, "search_noise": 0.1, "shared": 0.1, "censored": 0},
        ),
    ],
    ids=["broken", "sum", "floor with searches"],
)
def test_the_intervals_are_calibrated(form, law, axes, truth, options):
    fits = (fitted(seed, law, axes, **options) for seed in range(200))
    found = [parameters_of(fit.model(form(fit.points))) for fit in fits]
    for name, value in truth.items():
        estimates = [getattr(parameters, name) for parameters in found]
        assert 0.9 <= np.mean([e.low < value < e.high for e in estimates]) <= 0.99, name


def test_a_sum_maximises_the_literal_likelihood():
    cells = planted(1, lambda _: summed(*GRID), sizes=GRID[0])
    fit = fit_of(cells, *GRID)
    spread = fit.saturated.spreads[0, 0]
    values = np.array([times.values for times, _ in cells])
    limit = cells[0][0].limits[0]

    def loss(parameters):
        floor, a, alpha, b, beta = parameters
        centres = np.log(floor + a / GRID[0] ** alpha + b / GRID[1] ** beta)[:, None]
        densities = stats.norm.logpdf(np.log(values), centres, spread)
        tails = stats.norm.logsf(np.log(limit), centres, spread)
        return -np.where(np.isnan(values), tails, densities).sum()

    floor, a, alpha, _, _ = optimize.minimize(loss, [2, 30, 0.7, 20, 0.5]).x
    found = parameters_of(fit.model(Sum(fit.points)))
    assert [
        found.floor.value,
        np.exp(found.log_coefficient),
        found.exponent.value,
    ] == pytest.approx([floor, a, alpha], rel=0.002)


@pytest.mark.parametrize(
    ("law", "axes", "form"),
    [(lambda x: broken(x) / x**0.7, [WIDE], "broken"), (summed, GRID, "sum")],
)
def test_the_form_is_named(law, axes, form):
    assert sum(verdict_of(fitted(seed, law, axes)).form == form for seed in range(10)) >= 9


def test_a_power_law_is_seldom_called_anything_else():
    forms = [verdict_of(fitted(seed, lambda x: x**0.8, [WIDE])).form for seed in range(50)]
    assert forms.count("power") >= 46


def test_one_sentence_has_the_form_and_its_range_and_the_band_holds_the_law():
    def quiet(random, shape):
        return 0.001 * random.standard_normal(shape)

    fit = fitted(0, broken, [WIDE], noise=quiet, censored=0)
    law = Law("time", Series(("size",), {}, ()), fit=fit)
    assert law.statement.startswith(
        "a broken power law is supported from size = 4 to 1,024, whose slope turns from 0.3002 "
        "[0.3, 0.3004] to 1.2 [1.199, 1.2] at 60 ["
    )
    low, high = law.curve.band
    assert np.mean((low < broken(law.curve.sizes)) & (broken(law.curve.sizes) < high)) > 0.8
    assert (high / low).max() < 1.002
    far = np.exp(law.parameters.log_coefficient) * 1e6**law.parameters.exponent.value
    assert far == pytest.approx(broken(1e6), rel=0.005)


def test_one_size_above_a_floor_determines_no_exponent():
    fit = fitted(4, lambda x: np.where(x == 4, 5, np.where(x == 8, 0.95, 1)), [WIDE], censored=0)
    assert isinstance(parameters_of(fit.models["power plus floor"]).exponent, Undetermined)
    assert verdict_of(fit).text == verdict.UNSUPPORTED
    assert "do not determine its exponent" in verdict_of(fit).reason
