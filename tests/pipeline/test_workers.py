import os
import signal
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import psutil
import pytest

import arrowset
from tests.support import numbers, run_script, start_script, wait_until


def test_a_lambda_needs_no_main_guard_and_the_top_level_runs_once(tmp_path):
    script = """
        import os, signal, threading, time
        import arrowset, tokenizers

        print("top level")
        signal.signal(signal.SIGTERM, lambda *_: None)
        threading.Thread(target=time.sleep, args=(999,), daemon=True).start()
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, "a"))
        tokenizer.encode_batch(["a", "b"] * 500)
        dataset = arrowset.Dataset.from_dict({"text": ["a", "b"] * 50})
        function = lambda row: {"ids": tokenizer.encode_batch([row["text"]])[0].ids, "pid": os.getpid()}
        mapped = dataset.map(function, num_proc=2)
        assert mapped["ids"] == [[0], [1]] * 50
        print(*mapped.unique("pid"))
    """
    first, pids = run_script(tmp_path, script, env={"TOKENIZERS_PARALLELISM": "true"})[0].splitlines()
    assert first == "top level"
    assert [psutil.pid_exists(int(pid)) for pid in pids.split()] == [False, False]


def test_a_rank_is_one_process_with_its_share_of_the_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    function = lambda _, rank: {"who": [rank, os.getpid(), int(os.environ["OMP_NUM_THREADS"])]}  # noqa: E731
    seen = sorted(numbers(5000).map(function, with_rank=True, num_proc=2).unique("who"))
    assert [(rank, threads) for rank, _, threads in seen] == [(rank, max(1, os.cpu_count() // 2)) for rank in (0, 1)]


@pytest.mark.parametrize("num_proc", [None, 2])
def test_an_exception_keeps_its_type_its_traceback_and_gains_the_row(num_proc):
    def careless(row):
        return {"x": 1 / (row["id"] - 1234)}

    with pytest.raises(ZeroDivisionError) as caught:
        numbers(2000).map(careless, num_proc=num_proc)
    text = "".join(traceback.format_exception(caught.value))
    assert "raised at row 1234" in text
    assert 'return {"x": 1 / (row["id"] - 1234)}' in text


def test_an_exception_that_cannot_be_pickled_still_shows_its_traceback():
    class Awkward(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    def function(row):
        raise Awkward("this", "that")

    with pytest.raises(arrowset.WorkerError, match="Awkward: this and that"):
        numbers(4).map(function, num_proc=2)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSEGV"])
def test_a_dead_worker_is_reported_with_its_signal_and_rows(name):
    def function(row):
        if row["id"] == 60:
            os.kill(os.getpid(), getattr(signal, name))

    with pytest.raises(arrowset.WorkerError, match=rf"killed by {name} while it was on rows \d+ to \d+") as caught:
        numbers(100).map(function, num_proc=2)
    first, last = (int(word.rstrip(".")) for word in str(caught.value).split() if word.rstrip(".").isdigit())
    assert first <= 60 <= last


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_an_interrupted_parent(tmp_path, sent):
    script = """
        import os, pathlib, signal, time
        import arrowset

        signal.signal(signal.SIGINT, signal.default_int_handler)

        def function(row):
            pathlib.Path(f"{os.getpid()}.pid").touch()
            time.sleep(999)

        arrowset.Dataset.from_dict({"id": range(100)}).map(function, num_proc=2)
    """
    parent = start_script(tmp_path, script)
    wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
    children = psutil.Process(parent.pid).children(recursive=True)
    parent.send_signal(sent)
    parent.communicate()

    def is_gone(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(is_gone, children)))
    assert parent.returncode != 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_bounded_in_bytes_for_rows_of_10_mb(tmp_path):
    script = """
        import re
        import arrowset

        peak = 0

        def watched(value):
            global peak
            peak = max(peak, int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]))
            return value

        small_first = arrowset.Dataset.from_dict({"size": [1] * 3000 + [10**7] * 100})
        large = small_first.map(lambda row: watched({"blob": b"x" * row["size"]}))
        assert large.map(lambda row: watched({"n": len(row["blob"])}))["n"] == small_first["size"]
        print(peak)
    """
    assert int(run_script(tmp_path, script)[0]) < 500_000


def test_temporary_results_end_with_their_process_and_those_of_dead_ones_are_swept(tmp_path, cache):
    script = """
        import os, sys
        import arrowset

        mapped = arrowset.Dataset.from_dict({"id": [1]}).map(lambda row: {"x": 1})
        if os.fork() == 0:
            sys.exit()
        os.wait()
        assert mapped[0] == {"id": 1, "x": 1}
        if sys.argv[1] == "crash":
            os._exit(0)
    """
    run_script(tmp_path, script, "crash")
    assert len(list((cache / "temporary").iterdir())) == 1
    run_script(tmp_path, script, "exit")
    assert not list((cache / "temporary").iterdir())


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, lambda count: ProcessPoolExecutor(count, get_context("spawn"))])
def test_any_executor_runs_a_map_into_a_shared_output(tmp_path, pool):
    with pool(2) as executor:
        with pytest.raises(arrowset.ArgumentError, match="output="):
            numbers(9).map(dict, executor=executor)
        mapped = numbers(999).map(lambda row: {"x": -row["id"]}, executor=executor, output=tmp_path)
    assert mapped["x"] == [-row for row in range(999)]
    assert len(list((tmp_path / "data").iterdir())) == len(mapped.cache_files) <= 2


def test_ray_finishes_after_a_worker_is_killed(tmp_path):
    script = """
        import os, pathlib, signal
        import arrowset, ray

        ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=10**8)
        marker = pathlib.Path("killed").resolve()

        def function(row):
            if row["id"] == 700 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return {"x": -row["id"]}

        try:
            arrowset.Dataset.from_dict({"id": range(1000)}).map(function, executor="ray", output="out")
        finally:
            ray.shutdown()
    """
    run_script(tmp_path, script, env={"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"})
    assert (tmp_path / "killed").exists()
    assert arrowset.load_from_disk(tmp_path / "out")["x"] == [-row for row in range(1000)]


@pytest.mark.parametrize("num_proc", [1, 2])
def test_a_slow_map_names_its_slow_line_once(tmp_path, num_proc):
    script = """
        import sys, time
        import arrowset
        from arrowset.pipeline import diagnosis

        diagnosis.WATCH_SECONDS, diagnosis.LONG_SECONDS = 0.6, 0

        def function(row):
            quick = row["id"] + 1
            time.sleep(0.05)
            return {"x": quick}

        arrowset.Dataset.from_dict({"id": range(60)}).map(function, num_proc=int(sys.argv[1]))
    """
    (line,) = run_script(tmp_path, script, num_proc)[1].splitlines()
    assert "script.py, line 10: `time.sleep(0.05)`" in line
    assert "cores sit idle" in line


def test_submitit_runs_one_job_a_task(tmp_path):
    import submitit

    executor = submitit.LocalExecutor(tmp_path / "logs")
    mapped = numbers(99).map(lambda row: {"pid": os.getpid()}, executor=executor, num_proc=2, output=tmp_path / "out")
    assert (mapped["id"], len(set(mapped["pid"]) - {os.getpid()})) == (list(range(99)), 2)
