import json
import socket
import subprocess
import sys

import numpy as np
import pytest

# The network is a stand-in that is slow enough for the leader to send several messages meanwhile.
PROGRAM = """
import json, sys, time
from pathlib import Path
from icljax.runtime import hosts
hosts.connect(sys.argv[1], 2, int(sys.argv[2]))
from icljax import InputError
from icljax.images import Embedder, Roles, domains, resnet
from icljax.tasks import Episodes

batches = []
def forward(params, pixels):
    batches.append(time.sleep(0.3))
    return pixels.reshape(len(pixels), -1)[:, :512].astype("f")
resnet.forward, resnet.load_weights = forward, lambda weights: None
hosts._SECONDS_BETWEEN_MESSAGES = 0.1

def load(data):
    usable = Episodes(classes=2, shots=1, queries=1).usable
    return domains.load_domains(Roles(), data, Embedder(size=32), Path(sys.argv[2]), usable)
roles = load("data").domains.values()
greys = [domain.features[:, 0].tolist() for role in roles for domain in role.values()]
try:
    load("nowhere")
except InputError as error:
    Path(f"{sys.argv[2]}.json").write_text(json.dumps([len(batches), greys, str(error)]))
"""


@pytest.mark.slow
def test_only_the_leader_embeds_and_all_get_its_features_or_its_error(tmp_path):
    pillow, greys = pytest.importorskip("PIL.Image"), np.arange(24).reshape(3, 8).tolist()
    for name, levels in zip(("birds", "flowers", "mnist"), greys, strict=True):
        for i, grey in enumerate(levels):
            (folder := tmp_path / f"data/{name}/{i // 4}").mkdir(parents=True, exist_ok=True)
            pillow.new("L", (8, 8), grey).save(folder / f"{i}.png")
    with socket.create_server(("127.0.0.1", 0)) as free:
        command = [sys.executable, "-c", PROGRAM, f"127.0.0.1:{free.getsockname()[1]}"]
    processes = [subprocess.Popen([*command, str(i)], cwd=tmp_path) for i in range(2)]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for i, batches in enumerate((3, 0)):
        *got, error = json.loads((tmp_path / f"{i}.json").read_text())
        assert got == [batches, greys]
        assert "nowhere is not a folder" in error
