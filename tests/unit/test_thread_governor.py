from types import SimpleNamespace

from clickmask.models import thread_governor
from clickmask.models.thread_governor import ThreadGovernor


def test_threads_are_halved_while_they_lack_cores_and_restored_later(monkeypatch):
    state = SimpleNamespace(seconds=0, cpu_seconds=0, thread_count=4)
    clocks = SimpleNamespace(monotonic=lambda: state.seconds, process_time=lambda: state.cpu_seconds)
    threads = SimpleNamespace(
        get_num_threads=lambda: state.thread_count, set_num_threads=lambda count: setattr(state, "thread_count", count)
    )
    monkeypatch.setattr(thread_governor, "time", clocks)
    monkeypatch.setattr(thread_governor, "torch", threads)
    governor = ThreadGovernor()

    def run_call(seconds, free_core_count):
        def advance_clocks():
            state.seconds += seconds
            state.cpu_seconds += seconds * min(free_core_count, state.thread_count)

        governor.call(advance_clocks)
        return state.thread_count

    assert [run_call(1, 4), run_call(0.01, 1), run_call(1, 1), run_call(1, 1), run_call(1, 1)] == [4, 4, 2, 1, 1]
    assert [run_call(20, 4), run_call(1, 4)] == [1, 4]
