"""Threads, forks, the kernel cache and the terminal."""

import os
import subprocess
import sys
import threading

import pytest

import factoralg as fa
from factoralg.runtime.jit import Kernel, tight
from factoralg.runtime.progress import Compilation


def python(program, **environment):
    line = [sys.executable, "-c", f"import factoralg as fa\nif True:\n{program}"]
    done = subprocess.run(line, env=os.environ | environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


SCALE = 2


@tight
def scaled(x):
    return SCALE * x


@tight
def twice_scaled(x):
    return scaled(scaled(x))


def test_a_kernels_key_covers_the_constants_of_its_callees(monkeypatch):
    before = twice_scaled.fingerprint
    monkeypatch.setitem(globals(), "SCALE", 3)
    monkeypatch.setitem(globals(), "scaled", tight(scaled.function))
    changed = tight(twice_scaled.function)
    assert changed.fingerprint != before and changed.compiled(1) == 9


def test_numba_still_heeds_the_private_options():
    def allocates():
        return len([1, 2] * 3)

    assert Kernel(allocates, {"_nrt": True}).compiled() == 6
    with pytest.raises(Exception, match="NRT"):
        Kernel(allocates, {"_nrt": False}).compiled()


def test_a_damaged_or_full_cache_only_costs_a_compilation(tmp_path):
    program = "    from factoralg.runtime.jit import next_random; print(next_random.compiled(1))"
    assert python(program, NUMBA_CACHE_DIR=str(tmp_path)) == ["48271"]
    for pattern in ("*.nbc", "*.nbi"):
        [path] = tmp_path.rglob(pattern)
        path.write_bytes(path.read_bytes()[:30])
        assert python(program, NUMBA_CACHE_DIR=str(tmp_path)) == ["48271"]
    full = "    import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    assert python(full + program, NUMBA_CACHE_DIR=str(tmp_path / "full"), PYTHONDONTWRITEBYTECODE="1") == ["48271"]


def test_first_calls_from_threads_and_a_fork_among_them():
    program = """
        import os, time
        from concurrent.futures import ThreadPoolExecutor
        small, large = fa.families.spin_glass(3), fa.families.spin_glass(6)
        jobs = [(small, fa.Exact(executor="compiled")), (large, fa.Truncated(4))] * 3
        found = ThreadPoolExecutor(6).map(lambda job: fa.infer(job[0], method=job[1]).kind, jobs)
        time.sleep(0.1)
        if not (child := os.fork()):
            os._exit(fa.infer(fa.families.spin_glass(12)).kind != "exact")
        print(*found, os.waitpid(child, 0)[1])
    """
    assert python(program) == ["exact", "estimate"] * 3 + ["0"]


def test_without_the_compiler():
    program = """
        for executor in (None, "compiled"):
            print(fa.infer(fa.families.spin_glass(10), method=fa.Exact(executor=executor)).log_z)
        print(fa.infer(fa.families.ising(2), method=fa.Gibbs(rng=0, burn_in=10)).converged)
    """
    *found, converged = python(program, NUMBA_DISABLE_JIT="1")
    assert list(map(float, found)) == pytest.approx([fa.log_partition(fa.families.spin_glass(10))] * 2)
    assert converged == "True"


def test_a_named_pipe_is_written_into(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    heard = []
    reader = threading.Thread(target=lambda: heard.append(pipe.read_text()), daemon=True)
    reader.start()
    text = fa.compare(fa.families.ising(2), [fa.LoopyBP()]).to_csv(pipe)
    reader.join(20)
    assert heard == [text] and pipe.is_fifo()


def command(*words, **options):
    line = [sys.executable, "-m", "factoralg", *map(str, words)]
    return subprocess.run(line, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options)


def test_names_stay_text_in_every_output(tmp_path):
    states = {"τ\ud800": ("=1+1", "@x"), "\x1b[2J": (-1, 1)}
    fa.write(fa.Model(states=states), path := tmp_path / "m.json")
    for verb in ("infer", "map", "sample"):
        done = command(verb, path, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
        assert done.returncode == 0 and "\x1b" not in done.stdout and r"\u03c4\ud800" in done.stdout
    assert set(",".join(done.stdout.split()[1:]).split(",")) <= {"'=1+1", "'@x", "-1", "1"}


def test_a_full_disk_and_an_early_interrupt_give_one_message(tmp_path):
    resource = pytest.importorskip("resource")
    fa.write(fa.families.ising(2), path := tmp_path / "m.json")
    with open(tmp_path / "out", "w") as out:
        done = command(
            "infer",
            path,
            stdout=out,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9)),
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        )
    assert (done.returncode, done.stderr) == (1, "Error: The output cannot be written: File too large.\n")
    (tmp_path / "typer.py").write_text("raise KeyboardInterrupt")
    done = command("infer", path, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (130, "Error: Interrupted.\n")


def test_a_long_compilation_is_announced_once(monkeypatch, capsys):
    monkeypatch.setattr(Compilation, "seconds", 0.0)
    monkeypatch.setattr(Compilation, "announced", False)
    notices = []
    for seconds in (0.5, 3, 3):
        Compilation.add(seconds)
        notices.append(capsys.readouterr().err.count("factoralg precompile"))
    assert notices == [0, 1, 0]


ASKING = """
        from factoralg.runtime.background import Rehearsal
        from factoralg.runtime.progress import Compilation
        engine = fa.compile(fa.families.spin_glass(3))
        while not Rehearsal.is_running():
            log_z = engine.infer().log_z
"""


def test_small_jobs_go_on_while_their_kernels_load_and_then_use_them():
    program = """
        Rehearsal.current.join()
        print(abs(engine.infer().log_z - log_z) < 1e-12, engine._whole.runner.executor, Compilation.seconds)
    """
    assert python(ASKING + program) == ["True", "compiled", "0.0"]


def test_a_fork_and_an_exit_abandon_a_compilation_cleanly(tmp_path):
    program = """
        import os, time
        time.sleep(1.5)
        if not (child := os.fork()):
            os._exit(abs(engine.infer().log_z - log_z) > 1e-12)
        while not Rehearsal.is_running():
            engine.infer()
        time.sleep(0.5)
        print(os.waitpid(child, 0)[1], Rehearsal.is_running())
    """
    assert python(ASKING + program, NUMBA_CACHE_DIR=str(tmp_path)) == ["0", "True"]
