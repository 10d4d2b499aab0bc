"""The public core: pure under JAX's transformations, and in agreement with the verbs."""

from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.flatten_util import ravel_pytree

import dcm
from dcm import core
from dcm.geometry import Logistic, Riemannian
from dcm.outcomes import Gaussian
from experiments import cohorts, referee

pytestmark = pytest.mark.usefixtures("float64")
PLAIN = {"ranges": (0, 1), "outcome": "gaussian", "features": "f1,f2,f3", "sources": 1}
PLAIN["allow"] = "none"  # as three features and one source are not the whole truth
KEY = np.array([0, 1], np.uint32)


def table(seed, subjects=150, design="clinic"):
    return cohorts.simulate(design, seed, subjects)[0].dropna(how="all", subset=["f1", "f2", "f3"])


def test_a_vectorised_fit_of_stacked_cohorts_agrees_with_the_verb():
    tables, saem = [table(seed, 120 + 10 * seed) for seed in range(4)], core.Saem()
    prepared = [dcm.prepare(x, size=(160, 900), **PLAIN) for x in tables]

    def fit(model, cohort):
        state, _ = core.run(saem, saem.init(KEY, model, cohort), cohort, 30)
        return core.log_marginal(state.model, cohort, KEY)

    found = jax.jit(jax.vmap(fit))(*jax.tree.map(lambda *x: jnp.stack(x), *prepared))
    expected = [dcm.fit(x, **PLAIN).summary["log_likelihood"] for x in tables]
    np.testing.assert_allclose(found, expected, atol=3)


@pytest.fixture(scope="module")
def joint_table():
    visits = table(1, 60, "clinic2")
    last = visits.groupby("id").transform("last")
    return visits.assign(end=last.age + 0.5, status=1 * (last.f1 > 0.4))


def test_the_gradient_matches_finite_differences(joint_table):
    model, cohort = dcm.prepare(joint_table, (64, 384), subtypes=2, event="end,status", **PLAIN)
    flat, unravel = ravel_pytree(model.parameters)
    gradient = eqx.filter_grad(core.log_marginal)(model, cohort, KEY, 2)
    assert jax.tree.leaves(gradient.free) == []
    for direction in np.random.default_rng(0).normal(size=(3, len(flat))):
        ahead, behind = (
            core.log_marginal(
                model._replace(parameters=unravel(flat + h * direction)), cohort, KEY, 2
            )
            for h in (1e-6, -1e-6)
        )
        slope = ravel_pytree(gradient.parameters)[0] @ direction
        assert float(slope) == pytest.approx(float(ahead - behind) / 2e-6, rel=1e-4)


def test_the_marginal_is_the_referees_whatever_the_padding():
    visits = table(2)
    fit = dcm.fit(visits, **PLAIN)
    expected = referee.score(visits, fit.model.to_dict()).log_likelihood.sum()
    for size in (None, (200, 1000)):
        model, cohort = dcm.prepare(visits, size, start=fit.model, **PLAIN)
        assert float(core.log_marginal(model, cohort, KEY)) == pytest.approx(expected, abs=0.7)
    restored = dcm.restore(model, visits, **PLAIN)
    pd.testing.assert_frame_equal(restored.personalize(visits), fit.subjects, atol=1e-6)


def test_an_events_density_is_in_the_users_time(joint_table):
    options = PLAIN | {"event": "end,status"}
    years = dcm.prepare(joint_table, **options)
    months = dcm.prepare(joint_table.eval("age = 12 * age\nend = 12 * end"), **options)
    gap = core.log_marginal(*years, KEY, 2) - core.log_marginal(*months, KEY, 2)
    assert float(gap) == pytest.approx(joint_table.groupby("id").status.first().sum() * np.log(12))


def test_one_subjects_cohort_has_that_subjects_density():
    model, cohort = dcm.prepare(table(3, 20), (24, 128), **PLAIN)
    effects = core.Effects.of(np.random.default_rng(0).normal(size=(24, 3)))
    whole = core.log_joint(model, cohort, effects)

    def alone(i):
        own = jax.tree.map(lambda x: jnp.asarray(x)[i, None], effects)
        return core.log_joint(model, cohort.only(i, 16), own)[0, 0]

    np.testing.assert_allclose(jax.jit(jax.vmap(alone))(jnp.arange(24)), whole[0])
    assert whole[0, :20].all() and not whole[0, 20:].any()


def test_simulated_cohorts_have_a_gradient_of_mean_zero():
    """Fisher's identity, which fails if the simulation and the density differ."""
    model, cohort = dcm.prepare(table(4, 40), **PLAIN)

    def gradient(key):
        drawn, people = core.simulate(model, cohort, key)
        onset, xi, sources = core.Effects.of(people.effects)
        effects = core.Effects(jnp.exp(xi) * (cohort.subjects.centre - onset), xi, sources)
        return ravel_pytree(
            eqx.filter_grad(lambda x: core.log_joint(x, drawn, effects).sum())(model)
        )[0]

    found = np.array(jax.jit(jax.vmap(gradient))(jax.random.split(KEY, 400)))
    assert (np.abs(found.mean(0)) <= 4 * found.std(0) / 20 + 1e-9).all()


def test_the_draws_do_not_depend_on_where_a_run_is_cut():
    (model, cohort), saem = dcm.prepare(table(5, 40), **PLAIN), core.Saem()
    start = saem.init(KEY, model, cohort)
    halves = core.run(saem, core.run(saem, start, cohort, 3)[0], cohort, 3)[1]
    np.testing.assert_allclose(halves.position, core.run(saem, start, cohort, 6)[1].position[3:])


def test_parts_that_do_not_go_together_are_refused():
    model, cohort = dcm.prepare(visits := table(5, 40), **PLAIN)
    with pytest.raises(ValueError, match="cannot use the statistics"):
        core.Saem(core.Gibbs(), m_step=core.Scoring()).init(KEY, model, cohort)
    for options, words in [
        ({"sampler": core.Gibbs(), "m_step": core.Scoring()}, "mix the algorithms"),
        ({"sampler": core.Gibbs}, "an instance of dcm.core.Kernel"),
        ({"schedule": core.Sinc(), "amplitude": 1}, "Leave out amplitude"),
        ({"size": (40, 10)}, "or more"),
    ]:
        with pytest.raises(dcm.InputError, match=words):
            dcm.prepare(visits, **PLAIN, **options)


class Steep(Logistic):
    def link(self, score):
        return super().link(2 * score)

    def chart(self, value):
        return super().chart(value) / 2

    def slope(self, score):
        return 2 * super().slope(2 * score)


class Shifted(Gaussian):
    def locate(self, course):
        return course.progress + 0.1


@pytest.mark.parametrize("part", [{"geometry": Steep()}, {"outcome": Shifted()}])
def test_an_unnamed_subclass_is_used_as_itself_and_cannot_be_saved(part, tmp_path):
    fit = dcm.fit(visits := table(6), **PLAIN | part)
    forecasts = fit.model.predict(visits, visits[["id", "age"]])
    errors = forecasts["median"] - visits[["f1", "f2", "f3"]].to_numpy().ravel()
    assert errors.abs().median() < 0.05
    with pytest.raises(dcm.InputError, match="would not load as itself"):
        fit.save(tmp_path)
    assert not list(tmp_path.iterdir())


@dataclass(frozen=True)
class Quadratic(Riemannian):
    """Speeds of 1 - x²/9 make each coordinate 3 tanh(u / 3) of a flat one, u."""

    name = "quadratic"

    def cometric(self, coefficients, position):
        return jnp.diag((1 - position**2 / 9) ** 2)


def test_a_cometric_gives_its_closed_form_curves_after_saving(tmp_path):
    model, _ = dcm.prepare(visits := table(7), **(options := PLAIN | {"geometry": Quadratic()}))
    dcm.restore(model, visits, **options).save(tmp_path / "model.json")
    loaded = dcm.load(tmp_path / "model.json")
    values = loaded.trajectory(np.linspace(66, 78, 7), sources=[0.7]).to_numpy()
    flat = np.arctanh(loaded.record.geometry.chart(values) / 3)
    assert np.ptp(flat, axis=0).min() > 0.3
    np.testing.assert_allclose(np.diff(flat, 2, axis=0), 0, atol=2e-3)
