"""The real thing: Flower's own processes, on the loopback."""

import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

from airfed.engines.ray import private_superlink
from experiment.config import make_settings, to_toml
from experiment.layout import RunLayout
from scripts.testbed import wait_until
from server_app.metrics_log import read_metrics
from tests.support import Results, airfed_command, as_sets, preset, run

pytestmark = pytest.mark.processes

CHECKOUT = Path(__file__).parent.parent


def test_plain_flwr_run_matches_the_local_engine_and_validates(tmp_path):
    values = preset("quickstart") | {"rounds": 3}
    (tmp_path / "short.toml").write_text(to_toml(make_settings(values)))
    with private_superlink() as connection:

        def flwr(*arguments):
            return subprocess.run(
                ["flwr", *arguments],
                env=connection.environment,
                cwd=CHECKOUT,
                capture_output=True,
                text=True,
                check=True,
            ).stdout

        def finish(run_config):
            run_id = json.loads(flwr("run", ".", "--run-config", run_config, "--format", "json"))[
                "run-id"
            ]
            log = flwr("log", run_id, "--stream")
            return json.loads(flwr("list", "--run-id", run_id, "--format", "json"))["runs"][0][
                "status"
            ], log

        status, log = finish(str(tmp_path / "short.toml"))
        assert status == "finished:completed", log
        assert "(2 simulated SuperNodes)" in log
        on_ray = Results(Path(log.partition("Results go to ")[2].splitlines()[0]))
        assert on_ray.layout.report.exists()
        np.testing.assert_allclose(
            on_ray.all_weights(), run(tmp_path / "local", values).all_weights(), atol=1e-5, rtol=0
        )

        status, log = finish("uplink.snr-db=nan")
        assert status == "finished:failed"
        assert "Bad setting uplink.snr-db" in log
        assert "Traceback" not in log


@pytest.fixture
def interruptible():
    """A shell's background job ignores Ctrl-C, and its children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_leaves_no_process_and_a_dead_worker_fails_the_run(
    tiny, tmp_path, interruptible, request
):
    layout = RunLayout(tmp_path)

    def start(*arguments):
        done = len(read_metrics(layout))
        command = airfed_command("run", "--out", tmp_path, "--nodes", 2, *arguments)
        launcher = psutil.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        request.addfinalizer(lambda: launcher.poll() is None and launcher.kill())
        wait_until(lambda: len(read_metrics(layout)) > done + 1 or launcher.poll() is not None)
        return launcher, launcher.children(recursive=True)

    launcher, started = start(*as_sets(tiny | {"rounds": 5000}))
    launcher.send_signal(signal.SIGINT)
    assert "Continue with: airfed run --resume" in launcher.communicate(timeout=60)[0]
    assert launcher.returncode == 130
    assert len(started) > 5
    assert not psutil.wait_procs(started, timeout=5)[1]

    launcher, started = start("--resume")
    next(p for p in started if "ClientAppActor" in " ".join(p.cmdline())).kill()
    assert "failed in round" in launcher.communicate(timeout=120)[0]
    assert launcher.returncode == 1
    assert not layout.summary.exists()
    assert not psutil.wait_procs(started, timeout=5)[1]
