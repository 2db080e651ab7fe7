"""What `mfnas-bayes` makes of sizes, priors and fronts; and the learning of two baselines."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from chaos import slow

import mfnas_jax as mf
from mfnas_jax.controllers.bananas import path_encoding
from mfnas_jax.controllers.choice_kernel import ChoiceKernel
from mfnas_jax.controllers.forecast import Forecaster
from mfnas_jax.controllers.memory import Memory
from mfnas_jax.controllers.posterior import initial_tuning
from mfnas_jax.controllers.reinforce import as_drawn
from mfnas_jax.spaces import OpenDomain, choices, nb201, whole

KEY = jax.random.key(0)
SPACE = choices({f"c{i}": range(6) for i in range(4)})


def size(archs):
    return 2.0 ** archs[:, 0, :2].sum(axis=1)


def shuffled(archs):
    return 1.0 + np.random.default_rng(0).permutation(6**4)[archs[:, 0] @ 6 ** np.arange(4)]


@pytest.mark.parametrize("domain", [whole(SPACE), slow(OpenDomain(SPACE))])
def test_size_is_worth_only_what_the_trials_bear_out(domain):
    archs, kernel = SPACE.enumerate()[::43][:30].astype(np.int32), ChoiceKernel.over(SPACE)
    larger, other = np.log(size(archs)), 0.4 * archs[:, 0, 2]

    def worth_by(size):
        forecaster = Forecaster.over(domain, kernel, (10, 200), size)

        @jax.jit
        def worth(short, full):
            rows = jnp.concatenate([archs, jnp.where(jnp.isnan(full[0]), -1, archs[::4])])
            epochs = np.repeat([10, 200], [30, 8])
            trials = Memory.empty(SPACE, 38).add(rows, jnp.append(short, full), epochs)
            return forecaster.worth(initial_tuning(kernel), trials, kernel.views(trials.archs))[0]

        return worth

    worth, none = worth_by(size), np.full(8, np.nan)
    assert worth(larger + other, none) == pytest.approx(np.log(20))
    assert worth(other - larger, none) == 0
    hopeless = larger < np.quantile(larger, 0.4)
    assert worth(-larger - 100 * hopeless, none) < 0.5  # the best are of middling size
    assert worth(larger + other, -larger[::4]) < 0  # full trainings overrule the short ones
    if domain == whole(SPACE):
        assert worth_by(shuffled)(larger + other, none) == 0


def test_size_is_tried_first_and_given_up_where_it_hurts():
    controller = mf.controllers.mfnas_bayes(SPACE, 16, lag=1, epochs=(10, 200), size=size)

    @jax.jit
    def doublings(key, sign):
        def trial(state, key):
            archs, state = controller.ask(key, state, 1)
            own = archs[:, 0, :2].sum(axis=1)
            return controller.tell(state, archs, sign * own + 0.1 * archs[:, 0, 2], 10), own[0]

        return jax.lax.scan(trial, controller.init(key), jax.random.split(key, 16))[1]

    keys = jax.random.split(KEY, 8)
    helps, hurts = (np.array([doublings(key, sign) for key in keys]) for sign in (1.0, -1.0))
    assert (helps[:, 0] == 10).all() and helps[:, 2:5].mean() > 8  # a random one has 5
    assert 3 < helps[:, 1].mean() < 7  # which the second is
    assert hurts[:, 8:].mean() < 3


def rugged(choice):
    """No kernel can learn it."""
    return float(np.random.default_rng(list(choice.values())).random())


@pytest.mark.slow
@pytest.mark.parametrize("names", [4, 8])  # listed, and open
def test_a_prior_guides_the_search_and_a_wrong_one_is_overruled(names):
    space = choices({f"c{i}": range(6) for i in range(names)})
    settings = {"strategy": "mfnas-bayes", "budget": 20, "prior": rugged, "direction": "minimize"}
    right = mf.optimize(rugged, space, **settings).trials
    assert np.median([rugged(trial.genotype) for trial in right]) < 0.1
    if names == 4:
        wrong = mf.optimize(lambda choice: -rugged(choice), space, **settings).trials
        assert rugged(wrong[0].genotype) < 0.2 and max(rugged(t.genotype) for t in wrong) > 0.95


@pytest.mark.slow
def test_a_front_is_searched_along_its_whole_length():
    def cost(choice):
        return choice["c0"] + choice["c1"]

    def objective(choice):
        return 2 * choice["c0"] + choice["c1"] - abs(choice["c2"] - 3) - abs(choice["c3"] - 1)

    settings = {"strategy": "mfnas-bayes", "budget": 50, "measures": {"cost": cost}}
    result = mf.optimize(objective, SPACE, front="cost", **settings)
    best = {spent: spent + min(spent, 5) for spent in range(11)}
    assert sum(best[t.metrics["cost"]] == t.value for t in result.pareto("cost")) >= 9


def test_reinforce_does_not_take_a_dead_edge_for_a_choice_of_none():
    space = nb201(("none", "a", "b"))
    chances = np.random.default_rng(0).dirichlet(np.ones(3) * 3, 6)
    archs, network = space.enumerate(), np.array([[0, 0, 0, 1, 0, 0]])  # only input to output
    same = archs[(space.canonical(archs) == network).all(axis=(1, 2))][:, 0]
    weights = chances[np.arange(6), same].prod(axis=1)
    draw = jax.jit(jax.vmap(lambda key: as_drawn(space, key, list(np.log(chances)), network)))
    drawn = np.asarray(draw(jax.random.split(KEY, 2000)))
    assert (space.canonical(drawn) == network).all()
    expected = weights @ (same == 0) / weights.sum()
    np.testing.assert_allclose((drawn[:, 0] == 0).mean(axis=0), expected, atol=0.04)


def test_the_path_encoding_has_each_sequence_from_input_to_output():
    space = nb201(("none", "a", "b"))
    arch = space.encode("|a~0|+|none~0|b~1|+|b~0|b~1|a~2|")
    (features,) = jax.jit(lambda archs: path_encoding(space, archs))(arch[None])
    assert len(features) == 2 + 4 + 8
    assert np.flatnonzero(features).tolist() == [1, 2 + 0b01, 6 + 0b010]  # b, ab and aba
