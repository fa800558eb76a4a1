import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from distributed import Client, LocalCluster
from oracle import largest_error

import factoralg as fa
from factoralg.runtime.progress import Watcher, watching

LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tcp",
    "scheduler_port": 0,
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


class Killer(Watcher):
    """Kills a worker of the test's own cluster once the first results are in."""

    def __init__(self, process):
        self.process, self.fraction = process, None

    def advance(self, stage, fraction):
        if stage == "Slices" and fraction > 0.05 and self.fraction is None:
            self.fraction = fraction
            os.kill(self.process, signal.SIGKILL)


def test_slices_on_a_cluster_survive_a_killed_worker(tmp_path):
    model = fa.families.spin_glass(19)
    expected = fa.infer(model)
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster, Client(cluster) as client:
        method, killer = fa.Exact(client=client), Killer(min(client.run(os.getpid).values()))
        with watching(killer):
            result = fa.infer(model, method=method, memory="2MB")
        assert killer.fraction < 1 and result.plan.slices >= 8
        assert result.log_z == pytest.approx(expected.log_z, rel=1e-13) and largest_error(result, expected) < 1e-12

        small = fa.families.spin_glass(4)
        assert fa.most_probable(small, method=method).state == fa.most_probable(small).state
        assert np.asarray(fa.sample(small, 3, method=method)).shape == (3, 16)
        fa.write(small, tmp_path / "m.json")
        command = [sys.executable, "-m", "factoralg", "infer", tmp_path / "m.json", "--json"]
        found = json.loads(subprocess.check_output([*command, "--scheduler", cluster.scheduler_address]))
        assert found["log_z"] == pytest.approx(fa.log_partition(small))
