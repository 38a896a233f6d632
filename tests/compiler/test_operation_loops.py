"""Operations that emit loops, and that foresee how long those take."""

from dataclasses import dataclass

import numpy as np
import pytest

import tileflow as tfl


@tfl.codelet(updates=("x", "left"), slots=10)
def double(x, left):
    x *= 2
    left -= 1


@dataclass(frozen=True)
class Doubling(tfl.Operation):
    """It doubles a number n times, through a temporary that the loop carries."""

    def result(self, x, n):
        return tfl.Result("doubled", x.shape, x.dtype)

    def emit(self, graph, choice, x, n):
        carried, left, out = (
            graph.clone("carried", x),
            graph.clone("left", n),
            graph.clone("out", x),
        )
        graph.copy(x, carried, method="plain")
        graph.copy(n, left, method="plain")
        with graph.repeat_while(left, limit=20), graph.compute_set("double") as step:
            step.add(double, 0, x=carried, left=left)
        graph.copy(carried, out, method="plain")
        return out


@dataclass(frozen=True)
class ForeseenDoubling(Doubling):
    def foresee(self, x, n):
        return None if n is None else tfl.Foresight(turns=[int(n[0])], fields={})


def doubling(operation, n=3):
    graph = tfl.Graph(tfl.target("gc200", tiles=2))
    x, n = graph.input("x", np.float32([5])), graph.input("n", np.int32([n]))
    with graph.repeat(2):
        out = graph.apply(operation, x, n)
        graph.copy(out, x)
    graph.output("x", x)
    return graph.plan()


def turns(profile):
    return profile["count"][profile.step_name == "double"].item()


@pytest.mark.parametrize("n", [0, 3])
def test_a_loop_in_an_operation_runs_for_as_long_as_its_values_say(n):
    plan = doubling(Doubling(), n)
    run = plan.run()
    assert run["outputs/x"].item() == 5 * 4**n
    assert (turns(plan.profile), turns(run["profile"].dataset)) == (2 * 20, 2 * n)


def test_a_plan_counts_the_turns_that_are_foreseen_for_its_inputs():
    plan = doubling(ForeseenDoubling())
    assert turns(plan.profile) == 2 * 3
    assert plan.profile.total_cycles == plan.run()["profile/total_cycles"]
    assert turns(plan.run(inputs={"n": [7]}, values=False)["profile"].dataset) == 2 * 7
    assert turns(plan.profile) == 2 * 3


def test_a_graph_chooses_the_fastest_candidate_within_a_budget():
    main = tfl.Estimate(compute_cycles=np.array([30, 20, 10]), temporary_bytes=np.array([1, 2, 4]))
    candidates = tfl.Candidates({"name": np.array(["slow", "middle", "fast"])}, main)
    graph = tfl.Graph("gc200")
    assert [graph.choose(candidates, nbytes)["name"] for nbytes in (4, 3)] == ["fast", "middle"]
    assert not graph.choose(candidates, 0).fits
