"""Records the runs, model names and draws that later releases must keep, in `releases/VERSION`.

Install the release, then run `python tests/compatibility/record.py`. The tests beside this file
hold every later commit to every recorded release. Never record a release a second time to make a
test pass. For a new kind of model or task, add a case here before the next release is recorded.
"""

import importlib
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import probes

import icljax
from icljax.runs import Store

LINEAR = {"kind": "linear", "dim": 3, "points": 6, "noise": 0.1}
DOMAINS = {"kind": "linear_domains", "dim": 3, "points": 6}
CLASSES = {"kind": "prototype", "points": 6}
MIXTURE = {"kind": "mixture", "points": 6}
EPISODES = {"kind": "episodes", "classes": 2, "shots": 2, "queries": 1, "flip_signs": True}
CURRICULUM = {"stage_steps": 2, "first_dims": 2, "first_points": 4, "buckets": 1}
MAML = {"kind": "maml", "inner_steps": 2, "support_tasks": 2, "query_tasks": 2, "inner_clip": 1.0}
ICL = {"kind": "icl", "width": 4, "heads": 2, "layers": 1}
MAMBA, HYENA = {"kind": "mamba", "state": 2}, {"kind": "hyena", "filter_width": 4}
TRAIN = {"steps": 8, "batch_size": 4, "learning_rate": 0.03, "optimizer": "adam"}
VALIDATE = {"validate_every": 2, "validation_size": 8}
STOPPED_AT = 4
PRESETS = ("smoke", "small", "paper")


def spec(task, model, train=None, **others):
    return {"task": task, "model": model, "train": TRAIN | (train or {}), **others}


def plain(**fields):
    return {"kind": "plain", **fields}


def shifted(base, kind, **fields):
    return {"kind": "shifted", "base": base, "shift": {"kind": kind, **fields}}


FINISHED = {
    "hybrid": spec(
        LINEAR,
        ICL | {"layers": 3, "mixers": [MAMBA, "attention", HYENA], "learned_positions": False},
        {"optimizer": "adamw", "weight_decay": 0.1},
    ),
    "mamba_with_prefix": spec(
        LINEAR, ICL | {"mixers": [MAMBA]}, adapter={"kind": "prefix", "length": 2}
    ),
    "hyena_stopped_early": spec(
        shifted(LINEAR, "scale_inputs"),
        ICL | {"mixers": [HYENA], "encoding": "interleaved", "initializer": "gpt2"},
        VALIDATE | {"steps": 200, "patience": 1, "schedule": "constant"},
        objective=plain(pool=2),
    ),
    "set_encoding": spec(MIXTURE, ICL | {"encoding": "set"}, {"monitor": True, "microbatch": 2}),
    "meta_maml_with_lora": spec(
        DOMAINS,
        ICL,
        objective=MAML,
        adapter={"kind": "lora", "rank": 2},
        start=spec(DOMAINS, ICL),
    ),
    "matchnet": spec(CLASSES, {"kind": "matchnet", "width": 4, "layers": 1}),
    "cnp": spec(CLASSES, {"kind": "cnp", "width": 4, "layers": 1}),
    "maml": spec(CLASSES, {"kind": "maml", "width": 4, "inner_steps": 1}),
    "similarity_icl": spec(
        EPISODES, {"kind": "similarity_icl", "width": 4, "layers": 1, "rank": 2}
    ),
}
UNFINISHED = {
    "muon": spec(LINEAR, ICL, VALIDATE | {"optimizer": "muon", "monitor": True, "microbatch": 2}),
    "adam_with_curriculum": spec(
        LINEAR,
        ICL | {"encoding": "interleaved"},
        VALIDATE | {"patience": 5},
        objective=plain(curriculum=CURRICULUM, emphasis=1.0),
    ),
    "adamw_protonet": spec(
        CLASSES,
        {"kind": "protonet", "width": 4, "layers": 1},
        {"optimizer": "adamw", "weight_decay": 0.1, "clip": 0.0},
    ),
}
REPORT = {"model.kind": "ridge", "task.dim": 2, "test_prompts": 8}


def draw_cases():
    """The probe and its arguments, by label."""
    needs_fields = {
        "episodes": EPISODES,
        "pooled": {"kind": "pooled", "base": DOMAINS, "size": 5, "seed": 1},
        "shifted": shifted(shifted(LINEAR, "input_noise"), "covariance"),
    }
    tasks = {
        kind: needs_fields.get(kind, {"kind": kind, "dim": 3, "points": 6})
        for kind in icljax.registered(icljax.Task)
    }
    shifts = {kind: shifted(LINEAR, kind) for kind in icljax.registered(icljax.tasks.Shift)}
    shifts["input_deviation"] = shifted(CLASSES, "input_deviation")
    asks = {kind: task for kind, task in shifts.items() if probes.make_task(task).separate_queries}
    tasks |= {kind: task for kind, task in shifts.items() if kind not in asks}
    tasks |= {
        "weighted_mixture": {"kind": "mixture", "tasks": [LINEAR, DOMAINS], "weights": [1, 3]},
        "shifted_mixture": shifted(MIXTURE, "scale_inputs"),
        "shifted_pool": shifted(tasks["pooled"], "label_noise"),
        "pooled_shift": {"kind": "pooled", "base": shifts["scale_function"], "size": 5},
        "wishart_domains": DOMAINS | {"covariance": "wishart", "inputs": "uniform"},
    }
    losses = {
        "plain": {"spec": spec(LINEAR, ICL)},
        "last_of_a_pool": {"spec": spec(LINEAR, ICL, objective=plain(scored="last", pool=3))},
        "emphasis_in_a_curriculum": {"spec": UNFINISHED["adam_with_curriculum"], "step": 1},
        "meta_maml": {"spec": spec(DOMAINS, ICL, objective=MAML | {"inner_rate": 0.1})},
        "set_encoding": {"spec": spec(CLASSES, ICL | {"encoding": "set"})},
        **{kind: {"spec": FINISHED[kind]} for kind in ("matchnet", "maml", "similarity_icl")},
    }
    growing = ("linear", "sparse_linear", "decision_tree", "mixture", "pooled", "shifted")
    return {
        **{f"sample-{label}": ("sample", {"task": task}) for label, task in tasks.items()},
        **{f"growing-{k}": ("sample", {"task": tasks[k], "n": 4, "dims": 2}) for k in growing},
        **{f"scores-{k}": ("scores", {"task": t}) for k, t in (asks | {"plain": LINEAR}).items()},
        **{f"loss-{label}": ("loss", arguments) for label, arguments in losses.items()},
    }


def record_runs(workdir):
    """Trains each run to its end, then takes the unfinished ones back to an earlier checkpoint."""
    runs = {}
    for label, config in (FINISHED | UNFINISHED).items():
        config = config | {"train": config["train"] | {"checkpoint_every": STOPPED_AT}}
        model = Store(workdir).get(probes.make_spec(config), label=label)
        final = probes.predictions(model)
        kept = STOPPED_AT if label in UNFINISHED else model.step
        for checkpoint in (model.folder / "checkpoints").iterdir():
            if checkpoint.name != str(kept):
                shutil.rmtree(checkpoint)
        stored = icljax.load(model.folder)
        runs[label] = {
            "folder": model.folder.relative_to(workdir).as_posix(),
            "spec": config,
            "step": stored.step,
            "seconds": stored.seconds,
            "predictions": probes.predictions(stored),
            "resumed": final if label in UNFINISHED else None,
        }
    return runs


def archive(workdir, path):
    """Packs a workdir, without pictures and without what names the recording machine."""
    for file in workdir.rglob("provenance.json"):
        entries = [e | {"platform": "", "command": []} for e in json.loads(file.read_text())]
        file.write_text(json.dumps(entries, indent=2))
    for file in workdir.rglob("commit_success.txt"):  # Orbax writes the absolute path in it.
        file.write_text("")

    def keep(info):
        if info.name.endswith(("tensorboard", ".lock", ".png", ".pdf", ".html")):
            return None
        return info.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(path, "w:xz") as packed:
        packed.add(workdir, ".", filter=keep)


def write(path, entries):
    """JSON with one line for each entry."""
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(workdir):
    folder = Path(__file__).parent / "releases" / icljax.__version__
    folder.mkdir(parents=True)  # A recorded release is never overwritten.
    files = Path(importlib.import_module("icljax.configs").__path__[0]).iterdir()
    configs = sorted(file.name.removesuffix(".py") for file in files if file.name[0] != "_")

    # The config "all" trains just the models of the others.
    presets = [f"{c}:{preset}" for c in configs if c != "all" for preset in PRESETS]
    models = {preset: probes.preset_models(preset, workdir) for preset in presets}
    write(
        folder / "models.json",
        {p: {label: m.name for label, m in some.items()} for p, some in models.items() if some},
    )
    draws = {
        label: {"probe": probe, "arguments": arguments, "values": probes.DRAWS[probe](**arguments)}
        for label, (probe, arguments) in draw_cases().items()
    }
    write(folder / "draws.json", draws)
    write(folder / "runs.json", record_runs(workdir))
    icljax.run("train:smoke", REPORT, workdir=workdir).folder.rename(workdir / "report")
    archive(workdir, folder / "workdir.tar.xz")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
