"""Reading domains. The network is a cheap stand-in, except against the reference outputs."""

import io
import unicodedata
import zipfile

import numpy as np
import pytest

from icljax import InputError
from icljax.images import Roles, embed, resnet

Image = pytest.importorskip("PIL.Image")
GREYS = np.random.default_rng(0).integers(0, 256, (7, 40, 60), np.uint8)


@pytest.fixture
def batches(monkeypatch):
    """Features are sampled pixels. Gives the batches that the network saw."""
    seen = []

    def forward(params, pixels):
        seen.append(pixels)
        return pixels.reshape(len(pixels), -1)[:, ::5][:, :512].astype("f")

    monkeypatch.setattr(resnet, "load_weights", lambda weights: None)
    monkeypatch.setattr(resnet, "forward", forward)
    return seen


def encoded(image, form="PNG", **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def folder(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def archive(path, files):
    with zipfile.ZipFile(path, "w") as file:
        for name, data in files.items():
            file.writestr(name, data)
    return path


def clean():
    names = [f"{'café <b>' if i < 4 else 'two words'}/{i}.png" for i in range(7)]
    return {name: encoded(Image.fromarray(g).convert("RGB")) for name, g in zip(names, GREYS)}  # noqa: B905


def messy():
    a, b, c, d, e, f, g = map(Image.fromarray, GREYS)
    turned, first = Image.Exif(), unicodedata.normalize("NFD", "café <b>")
    turned[0x0112] = 6
    return {
        f"{first}/0.PNG": encoded(a),
        f"{first}/1.jpeg": encoded(b.convert("P")),
        f"{first}/2.webp": encoded(c.convert("RGBA"), "WEBP", lossless=True),
        f"{first}/3.BMP": encoded(d, "BMP"),
        "two words/4.tif": encoded(e.convert("CMYK"), "TIFF"),
        "two words/5.JPG": encoded(f.rotate(90, expand=True), exif=turned),
        "two words/6.jfif": encoded(Image.fromarray(np.asarray(g).astype(np.uint16) * 257)),
        "two words/broken.jpg": b"not an image",
        "two words/cut.png": encoded(a)[:900],
        **dict.fromkeys((".DS_Store", "two words/Thumbs.db", "two words/notes.txt"), b"x"),
        **dict.fromkeys(("two words/._4.png", "__MACOSX/two words/4.png", "cover.png"), encoded(a)),
    }


def test_folders_and_zips_as_people_have_them_equal_clean_ones(tmp_path, batches, caplog):
    want = embed(folder(tmp_path / "clean", clean()), 32, cache=None)
    assert want.class_names == ["café <b>", "two words"]
    assert want.labels.tolist() == [0, 0, 0, 0, 1, 1, 1]
    wrapped = {f"My data/{name}": data for name, data in messy().items()}
    windows = archive(tmp_path / "b.zip", {n.replace("/", "\\"): d for n, d in wrapped.items()})
    (folder(tmp_path / "messy", messy()) / "again").symlink_to(".")
    for source in (tmp_path / "messy", archive(tmp_path / "a.ZIP", wrapped), windows):
        got = embed(source, 32, cache=None)
        np.testing.assert_array_equal(got.features, want.features)
        assert (got.class_names, got.labels.tolist()) == (want.class_names, want.labels.tolist())
        assert [name.rpartition("/")[2] for name in got.skipped] == ["broken.jpg", "cut.png"]
        assert caplog.messages[-1] == "Skipped 2 unreadable images."
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.ZIP", "b.zip", "clean", "messy"]


def test_transparency_is_white(tmp_path, batches):
    files = {"a/0.png": encoded(Image.new("RGBA", (9, 9), (0, 0, 0, 0)))}
    assert (embed(folder(tmp_path, files), 32, cache=None).features == 255).all()


def test_finished_work_is_never_redone(tmp_path, batches, monkeypatch):
    files = {f"a/{i:02}.png": encoded(Image.new("L", (8, 8), i)) for i in range(40)}
    source, cache, forward = folder(tmp_path / "data", files), tmp_path / "cache", resnet.forward

    def interrupted(params, pixels):
        if len(batches) == 2:
            raise KeyboardInterrupt
        return forward(params, pixels)

    monkeypatch.setattr(resnet, "forward", interrupted)
    with pytest.raises(KeyboardInterrupt):
        embed(source, 32, cache=cache)
    monkeypatch.setattr(resnet, "forward", forward)
    assert embed(source, 32, cache=cache).features[:, 0].tolist() == list(range(40))
    embed(archive(tmp_path / "moved.zip", files), 32, cache=cache)
    assert len(batches) == 3

    (source / "a/00.png").write_bytes(encoded(Image.new("L", (8, 8), 99)))
    assert embed(source, 32, cache=cache).features[0, 0] == 99
    embed(source, 33, cache=cache)
    assert len(batches) == 3 + 1 + 3


@pytest.mark.slow
def test_a_data_set_by_name(tmp_path, batches, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "downloads")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    columns = {
        "img": datasets.Image(),
        "label": datasets.ClassLabel(names=["two words", "café <b>"]),
    }
    rows = {"img": [{"bytes": data} for data in clean().values()], "label": [1] * 4 + [0] * 3}
    (tmp_path / "set").mkdir()
    datasets.Dataset.from_dict(rows, datasets.Features(columns)).to_parquet(
        tmp_path / "set/test.parquet"
    )
    want = embed(folder(tmp_path / "clean", clean()), 32, cache=None)
    for name in (f"hf:{tmp_path}/set", f"hf:{tmp_path}/set:test"):
        got = embed(name, 32, cache=None)
        np.testing.assert_array_equal(got.features, want.features)
        assert got.class_names == want.class_names
    with pytest.raises(InputError, match="cannot load hf:.*Unknown split"):
        embed(f"hf:{tmp_path}/set:train", cache=None)


def test_ready_features(tmp_path):
    np.savez(tmp_path / "a.npz", features=np.eye(3), labels=["dog", "cat", "dog"])
    got = embed(tmp_path / "a.npz")
    assert (got.class_names, got.labels.tolist()) == (["cat", "dog"], [1, 0, 1])
    np.savez(tmp_path / "a.npz", features=np.eye(2), labels=[0, -1], class_names=["a", "b"])
    with pytest.raises(InputError, match="a label is negative"):
        embed(tmp_path / "a.npz")
    np.savez(tmp_path / "a.npz", features=np.eye(3), labels=np.array([{}, {}, {}]))
    with pytest.raises(InputError, match="cannot read .*a.npz .*Object arrays"):
        embed(tmp_path / "a.npz")


def test_refusals(tmp_path):
    good = folder(tmp_path / "good", clean())
    huge = folder(tmp_path / "huge", {"a/big.png": encoded(Image.new("1", (9000, 9000)))})
    cases = [
        (tmp_path / "nowhere", {}, "cannot open .*nowhere .No such file"),
        (good / "two words", {}, "holds no images in class folders"),
        (huge, {}, "big.png is over the limit of 64,000,000 pixels"),
        (good, {"size": 0}, "size: must be at least 32"),
        (good, {"weights": tmp_path / "w.safetensors"}, "weights: there is no file"),
        (good, {"weights": good / "two words/4.png"}, "is not a ResNet-18 in safetensors"),
    ]
    for source, options, message in cases:
        with pytest.raises(InputError, match=message) as error:
            embed(source, **options, cache=None)
        assert "\n" not in str(error.value)


def test_unreachable_weights_get_one_line(tmp_path, monkeypatch):
    def offline(*_):
        raise ConnectionError("a long\nstory")

    monkeypatch.setattr(pytest.importorskip("huggingface_hub"), "hf_hub_download", offline)
    with pytest.raises(InputError, match=r"^weights: cannot download timm/\S+ .ConnectionError.+$"):
        embed(folder(tmp_path, clean()), cache=None)


def test_roles_default_to_the_papers(tmp_path, caplog):
    names = ("Birds/a", "Traffic Signs.ZIP", "flowers.npz", "mine/a", "README.md", "__MACOSX/a")
    data = str(folder(tmp_path, dict.fromkeys(names, b"")))

    def roles(**given):
        return [list(own) for own in Roles(**given).sources(data).values()]

    assert roles() == [["Birds"], ["flowers"], ["Traffic Signs"]]
    assert caplog.messages == ["These domains have no role, and are not used: mine"]
    assert roles(train=("traffic_signs", "hf:a/b"), test=("MINE",))[::2] == [
        ["Traffic Signs", "hf:a/b"],
        ["mine"],
    ]
    for given, message in [
        ({"test": ("birds",)}, "domains.train: no domain .* Pass --config.domains.train"),
        ({"test": ("mien",)}, "Did you mean 'mine'"),
        ({"test": ("mine",), "train": ("mine",)}, "listed twice"),
    ]:
        with pytest.raises(InputError, match=message):
            roles(**given)


def test_resnet18_matches_timm(reference, tmp_path):
    pytest.importorskip("huggingface_hub")
    want, files = np.load(reference / "resnet18.npz"), {}
    for i, name in enumerate(want["images"]):
        domain, _, member = name.partition("/")
        with zipfile.ZipFile(
            reference.parent / f"data/images/{domain.removesuffix('.zip')}.zip"
        ) as file:
            files[f"all/{i:02}.png"] = file.read(member)
    got = embed(folder(tmp_path, files), 224, cache=None)
    np.testing.assert_allclose(got.features, want["features"], atol=1e-3, rtol=0)
