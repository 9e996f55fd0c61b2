import pytest

from icljax import InputError
from icljax.core import build
from icljax.experiments import Experiment
from icljax.launching import launch, read_config
from icljax.learners import LoRA
from icljax.tasks import LinearDomains


def experiment(name, **overrides):
    flags = {path.replace("__", "."): text for path, text in overrides.items()}
    return build(Experiment, read_config(f"configs/{name}", flags))


@pytest.mark.parametrize("name", ["train", "m2icl"])
def test_presets_grow_and_default_to_small(name):
    presets = [experiment(f"{name}.py:{preset}") for preset in ("smoke", "small", "paper")]
    sizes = [max(spec.parameters for spec in preset.models().values()) for preset in presets]
    assert sizes[0] < sizes[1] < sizes[2] == pytest.approx(9.5e6, rel=0.01)
    assert experiment(f"{name}.py") == presets[1]


def test_overriding_a_kind_brings_in_its_fields():
    got = experiment(
        "train.py",
        task__domain_share="0.5",
        task__kind="linear_domains",
        task__dim="3",
        adapter__kind="lora",
        adapter__rank="2",
        objective__kind="maml",
        objective__first_order="true",
        model__mixers="attention,attention",
        train__steps="1e3",
    )
    assert got.task == LinearDomains(dim=3, points=7, domain_share=0.5)
    assert got.adapter == LoRA(rank=2)
    assert (got.objective.first_order, len(got.model.mixers), got.train.steps) == (True, 2, 1000)
    assert experiment("train.py", model__kind="least_squares").models() == {}
    assert experiment("train.py", task__points="4", task__dim="9").task.points == 4


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ("train.py:smal", {}, "unknown preset 'smal'. Did you mean 'small'"),
        ("m2ilc.py", {}, "Did you mean 'configs/m2icl.py'"),
        ("train.py", {"model.widht": "8"}, "model.widht: unknown field .* Did you mean 'width'"),
        ("train.py", {"task.kind": "liner"}, "task.kind: unknown task .* Did you mean 'linear'"),
        ("train.py", {"model.mixers[0].kind": "atention"}, "Did you mean 'attention'"),
        ("train.py", {"task.dim": "-3"}, "task.dim: must be at least 1"),
        ("train.py", {"task.dim": "five"}, "task.dim: must be a whole number"),
        ("train.py", {"task.dim": "None"}, "task.dim: must be a whole number"),
        ("train.py", {"seeds": "0"}, "seeds: must be at least 1"),
        ("train.py", {"train": "3"}, "train: is a group of fields"),
        ("train.py", {"seeds.count": "3"}, "seeds: has no fields"),
        ("train.py", {"model.width": "30"}, "model.heads: 4 heads do not divide the width, 30"),
        ("train.py", {"model.positions": "5"}, "model.positions: .* 11 points"),
        ("train.py", {"model.width": "1000000"}, "GB of memory.* Lower model.width"),
        ("train.py", {"train.batch_size": "10000000000"}, "batch_size: .* at most 1,048,576"),
        ("train.py", {"model.kind": "bayes", "adapter.kind": "lora"}, "nothing to train"),
        ("train.py", {"task.kind": "icljax:Task"}, "incomplete. Define sample_function, truth"),
        ("train.py", {"train": "5", "train.steps": "3"}, "train: is a group of fields"),
        ("train.py", {"task.noise": "1e200"}, "task.noise: must be a finite number"),
        ("train.py", {"model.mixers": "{[]}"}, r"model.mixers\[0\].kind: unknown mixer"),
        ("train.py", {"model.kind": "protonet"}, "model.kind: 'protonet' needs classes"),
        ("single_type.py", {"task.tasks": "radial,radial"}, "task.tasks: has two of one kind"),
        ("single_type.py", {"rivals": "selector"}, "rivals: 'selector' has nothing to train"),
        ("mixed_types.py", {"judged": "5"}, "judged: 5 is not among the sizes"),
        ("mixed_types.py", {"deviations": "2,3"}, "deviations: must be 1 and then others"),
        ("constructions.py", {"task.dim": "500"}, "task: .* the limit is 512"),
        ("cross_domain.py", {"model.kind": "icl"}, "model.encoding: .* Use 'set'"),
        ("cross_domain.py", {"images.images_a_class": "10"}, "images_a_class: .* at least 20"),
        ("m2icl.py", {"maml.kind": "plain"}, "maml.kind: unknown objective 'plain'"),
        ("m2icl.py", {"task.dim": "4096", "task.covariance": "wishart"}, "scoring bayes needs"),
        ("m2icl.py", {"model.kind": "bayes"}, "model.kind: 'bayes' has nothing to train"),
        ("m2icl.py", {"task.kind": "linear"}, "task.kind: this experiment needs domains"),
        ("m2icl.py", {"adaptation.tasks": "(8, 4)"}, "adaptation.tasks: must increase"),
        ("m2icl.py", {"adaptation.optimizers": "sgd,sgd"}, "adaptation.optimizers: "),
    ],
)
def test_bad_input_is_refused_in_one_line_before_any_work(tmp_path, config, flags, message):
    with pytest.raises(InputError, match=message) as error:
        launch(read_config(f"configs/{config}", flags), tmp_path / "runs")
    assert "\n" not in str(error.value)
    assert not (tmp_path / "runs").exists()


def test_an_unwritable_workdir_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"cannot write to the workdir .*file"):
        launch(read_config("configs/train.py:smoke"), tmp_path / "file")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "does not define get_config"),
        ("def get_config(:", "SyntaxError"),
        ("def get_config():\n    return 1 / 0", "line 2: ZeroDivisionError"),
        ("def get_config():\n    pass", "must return a ConfigDict"),
    ],
)
def test_a_broken_config_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(InputError, match=rf"mine\.py.*{message}"):
        read_config(str(tmp_path / "mine.py"))
