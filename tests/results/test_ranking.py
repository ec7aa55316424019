from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgym.results.attempt import Attempt, AttemptKey, Interval
from kernelgym.results.ranking import pareto_front, rank_candidates
from kernelgym.schema.record import Verdict


@pytest.fixture
def candidates(record):
    figures = [
        {"speedup": 2.00, "joules": 0.9},
        {"speedup": 1.98, "joules": 0.6},
        {"speedup": 1.00, "joules": 0.4},
        {"speedup": 0.50, "joules": 0.401},
        {"speedup": 1.99},
        {"speedup": 9.00, "verdict": "cheated"},
        {},
    ]
    return [Attempt.of(record("t", sample=sample, **fields)) for sample, fields in enumerate(figures)]


@pytest.mark.parametrize(
    ("by", "samples", "ranks"),
    [
        ("speedup", [1, 0, 4, 2, 3, 6], [1, 1, 1, 4, 5, None]),
        ("energy", [2, 3, 1, 0, 4, 6], [1, 1, 3, 4, None, None]),
        ("edp", [1, 2, 0, 3, 4, 6], [1, 2, 3, 4, None, None]),
    ],
)
def test_ties_are_ordered_by_the_other_figure(candidates, by, samples, ranks):
    ranked = rank_candidates(candidates, by)
    assert [row.attempt.key.sample for row in ranked] == samples
    assert [row.rank for row in ranked] == ranks
    assert [row.tied for row in ranked] == [rank is not None and ranks.count(rank) > 1 for rank in ranks]
    assert {row.attempt.key.sample for row in ranked if row.pareto} == {0, 1, 2}


def test_across_tasks_energy_is_held_against_each_ones_eager(record):
    small = Attempt.of(record("small", speedup=1, joules=0.002, eager_joules=0.001))
    large = Attempt.of(record("large", speedup=1, joules=5, eager_joules=10))
    for by in ("speedup", "energy", "edp"):
        assert [row.attempt for row in rank_candidates([small, large], by)] == [large, small]


@given(st.lists(st.tuples(st.integers(6, 30), st.integers(0, 5), st.integers(1, 9)), max_size=12))
def test_a_clearly_faster_candidate_always_ranks_higher(figures):
    attempts = [
        Attempt(
            AttemptKey("t", sample, 0),
            Verdict.CORRECT,
            "",
            speedup=Interval(speed, speed - margin, speed + margin),
            energy_j=Interval(joules, joules, joules),
        )
        for sample, (speed, margin, joules) in enumerate(figures)
    ]
    ranked = rank_candidates(attempts)
    assert len(ranked) == len(attempts)
    for above, below in combinations(ranked, 2):
        if above.rank == below.rank:
            assert above.attempt.speedup.overlaps(below.attempt.speedup)
            assert above.attempt.energy_j <= below.attempt.energy_j
        else:
            assert above.attempt.speedup.value >= below.attempt.speedup.value


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=12))
def test_the_front_is_what_nothing_dominates(points):
    expected = [not any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in points) for p in points]
    assert pareto_front(points) == expected
