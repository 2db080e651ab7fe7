"""One contract for every strategy, and then what is particular to the paper's."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from chaos import slow

import mfnas_jax as mf
from mfnas_jax import controllers, flow
from mfnas_jax.models.blueprints import Skeleton
from mfnas_jax.models.size import network_size
from mfnas_jax.spaces import BLANK, OpenDomain, darts, nb201, whole
from mfnas_jax.spaces.sizes import size_limit

KEY = jax.random.key(0)
FACTORIES = {
    "mfnas": controllers.mfnas,
    "random": controllers.random_search,
    "mfnas-bayes": lambda space: controllers.mfnas_bayes(space, memory=48),
    "evolution": lambda space: controllers.evolution(space, population=8, tournament=3),
    "enas": controllers.enas,
    "local-search": controllers.local_search,
    "reinforce": lambda space: controllers.epsilon_greedy(controllers.reinforce(space), 0.1),
}
BASELINES = {
    "bananas": lambda space: controllers.bananas(space, memory=24, ensemble=2, random_starts=4),
    "largest-first": lambda space: controllers.largest_first(
        space, lambda a: a.sum(axis=(1, 2)) + 1
    ),
}
SPACES = {"nb201": nb201(), "darts": darts(), "tiny": nb201(("none", "a", "b"), 3)}
every_strategy = pytest.mark.parametrize("strategy", FACTORIES)
in_both_spaces = pytest.mark.parametrize(
    ("strategy", "space"),
    [(s, "nb201") for s in FACTORIES]
    + [(s, "darts") if s.startswith("mfnas") else slow(s, "darts") for s in FACTORIES],
)


@cache
def build(strategy, space):
    return FACTORIES[strategy](SPACES[space])


def synthetic_reward(archs):
    weights = jnp.sin(jnp.arange(archs[0].size).reshape(archs.shape[1:]) + 1.0)
    return jax.nn.sigmoid((jnp.cos(archs * 1.7) * weights).sum(axis=(1, 2)) / 3)


def scanned_search(controller, key, rounds, size):
    def step(state, key):
        archs, state = controller.ask(key, state, size)
        return controller.tell(state, archs, synthetic_reward(archs)), archs

    return jax.lax.scan(step, controller.init(key), jax.random.split(key, rounds))


def distinct(space, archs):
    return {arch.tobytes() for arch in space.canonical(np.asarray(archs).reshape(-1, *space.shape))}


@in_both_spaces
@pytest.mark.usefixtures("unoptimised")
def test_vmapped_scans_equal_a_python_loop_and_never_repeat(strategy, space):
    controller, keys = build(strategy, space), jax.random.split(KEY, 2)
    _, batches = jax.jit(jax.vmap(lambda key: scanned_search(controller, key, 25, 8)))(keys)
    for archs in np.asarray(batches):
        assert SPACES[space].is_valid(archs).all()
        assert len(distinct(SPACES[space], archs)) == 200
    assert (batches[0] != batches[1]).any()

    state = controller.init(keys[0])
    for key, expected in zip(jax.random.split(keys[0], 25)[:4], batches[0], strict=False):
        archs, state = controller.ask(key, state, 8)
        np.testing.assert_array_equal(archs, expected)
        state = controller.tell(state, archs, synthetic_reward(archs))


@in_both_spaces
@pytest.mark.usefixtures("unoptimised")
def test_candidates_in_flight_are_not_proposed_again_and_nothing_retraces(strategy, space):
    controller, traces = build(strategy, space), []

    @jax.jit
    def ask(state, count):
        traces.append(count)
        return controller.ask(KEY, state, 8, count)

    state, proposed = controller.init(KEY), []
    for count in (8, 3, 0, 8, 5, 8):
        archs, state = ask(state, count)
        assert (archs[count:] == BLANK).all()
        proposed += list(np.asarray(archs[:count]))
    assert len(distinct(SPACES[space], proposed)) == 32
    assert len(traces) == 1


@every_strategy
@pytest.mark.usefixtures("unoptimised")
def test_an_exhausted_domain_gives_blanks(strategy):
    controller, space = build(strategy, "tiny"), SPACES["tiny"]
    archs = np.asarray(scanned_search(controller, KEY, 4, 5)[1]).reshape(-1, *space.shape)
    everything = space.enumerate()
    assert distinct(space, archs[:14]) == distinct(space, everything[space.is_valid(everything)])
    assert (archs[14:] == BLANK).all()


@every_strategy
@pytest.mark.usefixtures("unoptimised")
def test_archs_told_from_elsewhere_are_not_proposed(strategy):
    controller = build(strategy, "tiny")
    members = controller.domain.archs
    state = controller.tell(controller.init(KEY), members[1:], [0.5] * 13)
    np.testing.assert_array_equal(controller.ask(KEY, state, 1)[0], members[:1])


@pytest.mark.parametrize("strategy", [s if s == "mfnas" else slow(s) for s in FACTORIES])
@pytest.mark.usefixtures("unoptimised")
def test_an_open_domain_keeps_to_a_tight_size_limit(strategy):
    space, skeleton = darts(), Skeleton(cells=8)
    bound = 160_000  # under 1% of random cells are this small
    controller = FACTORIES[strategy](whole(space, (size_limit(space, skeleton, "params", bound),)))
    archs = np.asarray(scanned_search(controller, KEY, 6, 10)[1]).reshape(-1, *space.shape)
    assert len(distinct(space, archs)) == 60
    assert max(network_size(space.decode(arch), skeleton).params for arch in archs) <= bound


def test_tell_refuses_percentages_and_mismatched_shapes():
    controller = build("mfnas", "nb201")
    archs, state = controller.ask(KEY, controller.init(KEY), 8)
    with pytest.raises(mf.InputError, match=r"outside \[0, 1\]"):
        controller.tell(state, archs, jnp.full(8, 91.0))
    with pytest.raises(mf.InputError, match="rewards"):
        controller.tell(state, archs, [0.5])
    assert not controller.tell(state, archs, jnp.full(8, jnp.nan)).model.any()


@pytest.mark.parametrize(
    ("strategy", "reward"), [("mfnas", 91.0), ("mfnas", -2.3), ("evolution", np.inf)]
)
def test_a_compiled_search_refuses_a_reward_that_it_cannot_use(strategy, reward):
    controller = build(strategy, "tiny")
    archs, state = controller.ask(KEY, controller.init(KEY), 5, 4)
    tell = jax.jit(jax.vmap(lambda rewards: controller.tell(state, archs, rewards).model))
    rewards = np.full((3, 5), 0.5, np.float32)
    rewards[:, 4], rewards[0, 0] = reward, np.nan  # a blank row, and a failure
    jax.block_until_ready(tell(rewards))
    rewards[1, 2] = reward
    with pytest.raises((RuntimeError, ValueError), match=f"reward {reward:g} is outside"):
        jax.block_until_ready(tell(rewards))


@pytest.mark.parametrize(
    "strategy", ["mfnas-bayes", "evolution", "local-search", slow("reinforce")]
)
def test_percentages_and_losses_teach_as_fractions_do(strategy):
    controller = build(strategy, "nb201")

    @jax.jit
    def search(scale, shift):
        def step(state, key):
            archs, state = controller.ask(key, state, 8)
            rewards = jnp.round(1024 * synthetic_reward(archs)) / 1024 * scale + shift
            return controller.tell(state, archs, rewards.at[0].set(jnp.nan)), archs

        return jax.lax.scan(step, controller.init(KEY), jax.random.split(KEY, 6))[1]

    fractions = search(1.0, 0.0)
    np.testing.assert_array_equal(search(128.0, 0.0), fractions)
    np.testing.assert_array_equal(search(4.0, -16.0), fractions)
    assert (search(-1.0, 1.0) != fractions).any()


@pytest.mark.parametrize(
    "domain", [whole(nb201()), whole(darts([*"abc"], 2)), OpenDomain(darts([*"abc"], 2))]
)
@pytest.mark.usefixtures("unoptimised")
def test_greedy_proposals_are_the_highest_flows_not_yet_seen(domain):
    space, controller = domain.space, controllers.max_flow(domain)
    everything = whole(space).archs
    for seed in range(5):
        told = np.asarray(space.sample(jax.random.key(seed), 12))
        state = controller.tell(controller.init(KEY), told, np.random.default_rng(seed).random(12))
        archs, _ = controller.ask(jax.random.key(seed), state, 10)

        def ranks(archs, capacity=state.model):
            return np.stack(flow.flow_ranking(space, capacity, archs), axis=1).tolist()

        seen = distinct(space, told)
        unseen = everything[[arch.tobytes() not in seen for arch in everything]]
        assert ranks(archs) == sorted(ranks(unseen), reverse=True)[:10]


@pytest.mark.usefixtures("unoptimised")
def test_epsilon_sets_the_share_of_random_places_round_by_round():
    greedy = controllers.max_flow(nb201())
    wrapped = controllers.epsilon_greedy(greedy, (1, 0.6, 0))
    told = SPACES["nb201"].sample(KEY, 30)
    state = wrapped.tell(wrapped.init(KEY), told, synthetic_reward(told))
    top = distinct(nb201(), greedy.ask(KEY, state, 400)[0])
    for asks, share in enumerate([0, 0.4, 1, 1]):
        archs, _ = wrapped.ask(KEY, state._replace(asks=jnp.int32(asks)), 200)
        assert len(distinct(nb201(), archs) & top) / 200 == pytest.approx(share, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "most"), [("cifar10", 0.35), ("cifar100", 1.35), ("imagenet16-120", 1.0)]
)
def test_regret_on_the_real_benchmark(table, most):
    results = [mf.run_search(table=table, seed=seed) for seed in range(200)]
    standing = results[0].standing
    regret = 100 * np.mean([standing.table_best - r.best.valid_accuracy for r in results])
    assert regret <= most
    assert regret < 0.55 * 100 * (standing.table_best - standing.random_expected)
