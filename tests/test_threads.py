"""The number of threads changes no result, and settles where a program is fastest."""

import numpy as np
import pytest

from minidreamer import UserError, bench
from minidreamer.compiler.cpu.crew import Crew
from minidreamer.compiler.cpu.pool import thread_count


def test_the_default_update_gives_the_same_bits_on_any_number_of_threads(monkeypatch):
    states = []
    for threads in ("1", "2", "7"):
        monkeypatch.setenv("MINIDREAMER_THREADS", threads)
        learner, _, update = bench.prepare("default", "cpu")
        for _ in range(3):
            update()
        states.append(learner.state())
    for state in states[1:]:
        np.testing.assert_equal(state, states[0])


def test_a_thread_count_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("MINIDREAMER_THREADS", "all")
    with pytest.raises(UserError, match="MINIDREAMER_THREADS must be a whole number"):
        thread_count()


def idle(threads):
    return 0.001 + 0.008 / threads


def busy_neighbour(threads):
    return idle(1) * (1 if threads == 1 else 1.4)


def four_fast_cores(threads):
    return idle(threads) * (1 if threads <= 4 else 2)


def costly_meetings(threads):
    return idle(threads) + 0.0002 * threads


def slowdown(crew, machine, most, seconds):
    """The time that noisy calls take, over what the best fixed size would."""
    rng, times = np.random.default_rng(0), []
    for _ in range(int(seconds / machine(1))):
        times.append(machine(crew.size) * rng.uniform(0.8, 1.2))
        crew.record(times[-1])
    return np.mean(times) / min(map(machine, range(1, most + 1)))


@pytest.mark.parametrize("most", [2, 8, 32])
@pytest.mark.parametrize("machine", [idle, busy_neighbour, four_fast_cores, costly_meetings])
def test_a_crew_comes_near_the_best_size(machine, most):
    assert slowdown(Crew(most), machine, most, seconds=300) < 1.05


def test_a_crew_follows_a_neighbour_that_comes_and_goes():
    crew = Crew(2)
    for machine in (idle, busy_neighbour, idle):
        assert slowdown(crew, machine, 2, seconds=60) < 1.1


def test_a_pause_in_one_call_costs_no_thread_for_long():
    crew = Crew(2)
    slowdown(crew, idle, 2, seconds=60)
    crew.record(30)
    assert slowdown(crew, idle, 2, seconds=20) < 1.05
