"""Reading domains. The network is a cheap stand-in, except against the reference outputs."""

import hashlib
import importlib.util
import io
import os
import re
import struct
import unicodedata
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from icljax import InputError
from icljax.images import Embedder, Roles, classify, embed, resnet
from icljax.images.domains import load_domains
from icljax.images.pixels import open_image, square
from icljax.tasks import Episodes

Image = pytest.importorskip("PIL.Image")
GREYS = np.random.default_rng(0).integers(0, 256, (7, 40, 60), np.uint8)
PAIRS = Episodes(classes=2, shots=1, queries=1)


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


def test_grey_and_binary_netpbm_files_are_listed(tmp_path, batches):
    deep, binary = Image.new("I", (9, 9), 100 * 257), Image.new("1", (9, 9), 1)
    files = {"a/0.pgm": encoded(deep, "PPM"), "a/1.pbm": encoded(binary, "PPM")}
    assert embed(folder(tmp_path, files), 32, cache=None).features[:, 0].tolist() == [100, 255]


def test_transparency_is_white(tmp_path, batches):
    files = {"a/0.png": encoded(Image.new("RGBA", (9, 9), (0, 0, 0, 0)))}
    assert (embed(folder(tmp_path, files), 32, cache=None).features == 255).all()


def seen(data):
    """The square that the network is given for a file."""
    return square(open_image("image", data), 32).astype(int)


@pytest.mark.parametrize(
    ("dtype", "white", "form"),
    [
        ("f4", 1, "TIFF"),
        ("f4", 255, "TIFF"),
        ("f4", 65535, "TIFF"),
        ("i4", 255, "TIFF"),
        ("u2", 255, "PNG"),
        ("u2", 65535, "PPM"),
        (">u2", 65535, "TIFF"),
    ],
)
def test_a_usual_range_in_a_wide_type_equals_eight_bits(dtype, white, form):
    grey = GREYS[0] // 2 + 30
    wide = Image.fromarray((grey * (white / 255)).astype(dtype))
    np.testing.assert_array_equal(seen(encoded(wide, form)), seen(encoded(Image.fromarray(grey))))


def assert_shows_the_first_grey(data):
    got, want = seen(data), seen(encoded(Image.fromarray(GREYS[0])))
    assert np.corrcoef(got.ravel(), want.ravel())[0, 1] > 0.98
    assert got.std() > want.std() / 4


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.floats(-20, 20), st.floats(-100, 100), st.sampled_from([np.nan, np.inf, -3e38, 3e38]))
def test_floats_of_any_range_keep_their_contrast(exponent, offset, no_data):
    values = ((GREYS[0] / 255 + offset) * 10**exponent).astype("f")
    values[:, 0] = no_data  # A column that the crop leaves out.
    assert_shows_the_first_grey(encoded(Image.fromarray(values), "TIFF"))


def test_integers_of_any_range_keep_their_contrast():
    def tiff(values, stored, signed):
        """Pillow writes only `stored`'s sign, so the SampleFormat tag is set afterwards."""
        image = Image.fromarray(values.view(stored))
        data, tag = encoded(image, "TIFF", tiffinfo={339: 1}), struct.pack("<HHI", 339, 3, 1)
        start = data.index(tag) + len(tag)
        return data[:start] + bytes([1 + signed]) + data[start + 1 :]

    grey = GREYS[0].astype(int)
    for data in (
        encoded(Image.fromarray((grey * 16).astype("u2"))),  # Twelve bits.
        encoded(Image.fromarray((grey + 60_000).astype("u2"))),
        tiff((grey * 8 - 1000).astype("i2"), "u2", signed=True),
        tiff((grey - 128).astype("i1"), "u1", signed=True),
        tiff(((grey - 128) << 24).astype("i4"), "i4", signed=True),
        tiff((grey << 24).astype("u4"), "i4", signed=False),
    ):
        assert_shows_the_first_grey(data)


def test_images_left_without_contrast_are_named_on_every_run(tmp_path, batches, caplog):
    white_on_nothing = np.dstack([np.full_like(GREYS[0], 255), GREYS[0]])
    files = {
        "a/deep colour.ppm": b"P6 20 40 65535\n" + GREYS[0].astype(">u2").tobytes(),
        "a/mask.png": encoded(Image.fromarray(GREYS[0] // 128)),
        "a/sound.png": encoded(Image.fromarray(GREYS[0])),
        "a/white.png": encoded(Image.fromarray(white_on_nothing)),
    }
    for _ in range(2):
        caplog.clear()
        embed(folder(tmp_path / "data", files), 32, cache=tmp_path / "cache")
        assert [name in caplog.text for name in files] == [True, True, False, True]
    assert len(batches) == 1


@pytest.mark.parametrize("form", ["PNG", "JPEG", "WEBP", "TIFF"])
def test_every_orientation_is_turned_as_pillow_turns_it(form):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        data = encoded(Image.fromarray(GREYS[0]), form, exif=exif)
        upright = pytest.importorskip("PIL.ImageOps").exif_transpose(Image.open(io.BytesIO(data)))
        np.testing.assert_array_equal(seen(data), seen(encoded(upright)))


@pytest.mark.parametrize("form", ["PNG", "JPEG", "WEBP"])
def test_pixels_behind_a_faulty_exif_block_are_read(form, recwarn):
    def with_exif(block):
        return seen(encoded(Image.fromarray(GREYS[0]), form, exif=b"Exif\0\0" + block))

    def tags(*entries):
        return b"II*\0" + struct.pack("<IH", 8, len(entries)) + b"".join(entries) + bytes(4)

    turn, resolution = (
        struct.pack("<HHII", 0x112, 3, 1, 6),
        struct.pack("<HHI4s", 0x11A, 2, 3, b"72"),
    )
    as_stored, turned = with_exif(tags()), with_exif(tags(turn))
    assert (as_stored != turned).any()
    for block in (b"a note", tags(turn)[:6], tags(turn)[:15], b"II*\0\xff\xff\0\0"):
        np.testing.assert_array_equal(with_exif(block), as_stored)
    np.testing.assert_array_equal(with_exif(tags(turn, resolution)), turned)
    assert not recwarn


def test_folders_whose_names_look_alike_stay_two_classes(tmp_path, batches):
    images = [encoded(Image.fromarray(grey)) for grey in GREYS[:4]]
    names = [unicodedata.normalize(form, f"é/{i}.png") for form in ("NFD", "NFC") for i in (0, 1)]
    sources = [archive(tmp_path / "a.zip", dict(zip(names, images, strict=True)))]
    if os.uname().sysname == "Linux":  # Other systems refuse a name that is not UTF-8.
        names = [os.fsdecode(b"%s/%d.png" % (n, i)) for n in (rb"\xe9", b"\xe9") for i in (0, 1)]
        sources.append(folder(tmp_path / "b", dict(zip(names, images, strict=True))))
    for source in sources:
        got = embed(source, 32, cache=None)
        assert got.labels.tolist() == [0, 0, 1, 1]
        assert got.class_names[0] == got.class_names[1]
        assert len(np.unique(got.features, axis=0)) == 4


def test_episodes_tell_classes_of_one_name_apart(tmp_path, caplog):
    labels = np.repeat([0, 1, 2], [4, 5, 1])
    np.savez(tmp_path / "a.npz", features=np.eye(10), labels=labels, class_names=["crane"] * 3)
    assert PAIRS.over({"a": embed(tmp_path / "a.npz")}).pool.counts.tolist() in ([[4, 5]], [[5, 4]])
    assert caplog.messages == ["a: leaving out class 'crane' for too few distinct images (1)"]
    with pytest.raises(InputError, match="has 2 classes .*'crane' has 4, 'crane' has 5"):
        PAIRS.replace(classes=3).over({"a": embed(tmp_path / "a.npz")})


def test_features_are_kept_by_the_content_of_the_weights(tmp_path, batches, monkeypatch):
    source, file = folder(tmp_path / "data", clean()), tmp_path / "model.safetensors"
    hub = pytest.importorskip("huggingface_hub")
    monkeypatch.setattr(hub, "hf_hub_download", lambda *_, **__: file)
    for content, weights, embedded in [(b"1", "a/b", 1), (b"1", file, 1), (b"2", "a/b", 2)]:
        file.write_bytes(content)
        embed(source, 32, weights=weights, cache=tmp_path / "cache")
        assert len(batches) == embedded


def test_the_default_weights_are_pinned_and_checked(tmp_path, monkeypatch):
    asked = []

    def download(repository, name, revision):
        asked.append(revision)
        return folder(tmp_path, {name: b"damaged"}) / name

    monkeypatch.setattr(pytest.importorskip("huggingface_hub"), "hf_hub_download", download)
    assert resnet.identity(resnet.WEIGHTS) != hashlib.sha256(b"damaged").hexdigest()
    with pytest.raises(InputError, match="the download .* is damaged. Delete it"):
        resnet.load_weights(resnet.WEIGHTS)
    assert [len(bytes.fromhex(revision)) for revision in asked] == [20]  # A commit, not a branch.


def domains_of(root, numbers):
    """Domains of two classes. Equal numbers stand for equal images."""
    for name, seeds in numbers.items():
        greys = (np.random.default_rng(n).integers(0, 256, (9, 9), np.uint8) for n in seeds)
        files = {f"{i % 2}/{i}.png": encoded(Image.fromarray(g)) for i, g in enumerate(greys)}
        folder(root / name, files)
    return str(root)


@pytest.mark.parametrize("dry_run", [True, False])
def test_images_in_two_roles_are_dropped_from_the_later(tmp_path, batches, dry_run):
    numbers = {"birds": range(8), "fungi": range(7, 15), "flowers": [0, *range(20, 29)]}
    numbers |= {"mnist": range(27, 37), "gtsrb": range(40, 48)}
    data, embedder = domains_of(tmp_path / "data", numbers), Embedder(size=32)
    domains, notes = load_domains(Roles(), data, embedder, tmp_path / "c", PAIRS.usable, dry_run)
    assert bool(batches) != dry_run
    sizes = {name: len(d.labels) for role in domains.values() for name, d in role.items()}
    assert sizes == {"birds": 8, "fungi": 8, "flowers": 9, "mnist": 8, "gtsrb": 8}
    assert [note.partition(" images")[0] for note in notes] == [
        "Dropped 1 of the 10",
        "Dropped 2 of the 10",
    ]


def test_images_inside_a_data_sets_zip_are_read(tmp_path, batches, monkeypatch):
    datasets = pytest.importorskip("datasets")
    files = {f"{i % 2}/{i}.png": encoded(Image.fromarray(grey)) for i, grey in enumerate(GREYS)}
    path = archive(tmp_path / "train.zip", files)
    columns = {"image": [{"bytes": None, "path": f"zip://{name}::{path}"} for name in files]}
    data = datasets.Dataset.from_dict(columns | {"label": [name[0] for name in files]})
    data = data.cast_column("image", datasets.Image())
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: {"train": data})
    wanted = embed(path, 32, cache=None).features
    np.testing.assert_array_equal(embed("hf:some/set", 32, cache=None).features, wanted)


def test_a_dry_run_notices_corrupt_weights(tmp_path):
    pytest.importorskip("safetensors")
    data = domains_of(tmp_path / "data", dict.fromkeys(("birds", "flowers", "mnist"), range(8)))
    embedder = Embedder(weights=str(folder(tmp_path, {"model.safetensors": b"torn"})))
    with pytest.raises(InputError, match="is not a ResNet-18"):
        load_domains(Roles(), data, embedder, tmp_path / "cache", PAIRS.usable, dry_run=True)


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


@pytest.fixture
def embed_columns(monkeypatch, batches):
    """Embeds four images as an `hf:` data set with these other columns, each `(type, values)`."""
    datasets = pytest.importorskip("datasets")

    def run(**columns):
        images = [{"bytes": data, "path": None} for data in list(clean().values())[:4]]
        columns["image"] = datasets.Image(), images
        kinds = {
            key: datasets.ClassLabel(names=kind) if isinstance(kind, list) else kind
            for key, (kind, _) in columns.items()
        }
        kinds |= {key: datasets.Value(kind) for key, kind in kinds.items() if isinstance(kind, str)}
        rows = {key: values for key, (_, values) in columns.items()}
        data = datasets.Dataset.from_dict(rows, datasets.Features(kinds))
        monkeypatch.setattr(datasets, "load_dataset", lambda name, split: {"train": data})
        got = embed("hf:some/set", 32, cache=None)
        return got.class_names, got.labels.tolist()

    return run


@pytest.mark.parametrize(
    ("kind", "values", "names"),
    [
        ("int64", [7, None, 3, 7], ["3", "7"]),
        ("float64", [7, np.nan, 3, 7], ["3.0", "7.0"]),
        ("string", ["dog", " ", "007", "dog"], ["007", "dog"]),
        (["dog", "cat"], [0, -1, 1, 0], ["cat", "dog"]),
        (["dog", "cat"], [0, None, 1, 0], ["cat", "dog"]),
    ],
)
def test_label_columns_of_each_type(embed_columns, caplog, kind, values, names):
    assert embed_columns(id=("int32", [0, 1, 2, 3]), label=(kind, values)) == (names, [0, 1, 1])
    assert caplog.messages == ["hf:some/set: left out 1 with no label, such as row 1"]


def test_a_class_label_with_one_name_twice(embed_columns):
    kind = pytest.importorskip("datasets").ClassLabel(names=["crane", "other"])
    kind.names[1] = "crane"  # The constructor refuses this.
    assert embed_columns(label=(kind, [0, 1, 1, 0])) == (["crane", "crane"], [0, 0, 1, 1])


def test_a_label_column_of_another_name_is_announced_or_refused(embed_columns, caplog):
    species, row = ("string", list("abab")), ("int32", [0, 1, 2, 3])
    assert embed_columns(species=species) == (["a", "b"], [0, 0, 1, 1])
    assert caplog.messages == ["hf:some/set: the classes are those of the column 'species'"]
    assert embed_columns(id=row, category=species)[0] == ["a", "b"]
    with pytest.raises(InputError, match="no clear label column among id, species, image"):
        embed_columns(id=row, species=species)
    with pytest.raises(InputError, match="no row of hf:some/set has a label"):
        embed_columns(label=(["a", "b"], [-1] * 4))


@pytest.mark.parametrize(
    ("arrays", "names"),
    [
        ({"labels": [1, np.nan, 0]}, ["0.0", "1.0"]),
        ({"labels": [1, np.nan, 0], "class_names": [b"cat", b"dog"]}, ["cat", "dog"]),
        ({"labels": ["dog", "", "cat"]}, ["cat", "dog"]),
        ({"labels": [b"dog", b" ", b"cat"]}, ["cat", "dog"]),
    ],
)
def test_ready_rows_without_a_label_are_named_and_left_out(tmp_path, caplog, arrays, names):
    np.savez(tmp_path / "a.npz", features=[[1], [np.nan], [3]], **arrays)
    got = embed(tmp_path / "a.npz")
    assert (got.class_names, got.labels.tolist(), got.features.tolist()) == (
        names,
        [1, 0],
        [[1], [3]],
    )
    assert "a.npz: left out 1 with no label, such as row 1" in caplog.text


@pytest.mark.parametrize(
    ("labels", "names"),
    [(["cat", np.nan], ["cat"]), ([1, -1], ["-1", "1"]), ([0, -1], None), (["a", "None"], None)],
)
def test_a_label_that_may_mean_missing_is_never_taken_for_a_class(tmp_path, labels, names):
    np.savez(tmp_path / "a.npz", features=np.eye(2), labels=labels)
    if names:
        assert embed(tmp_path / "a.npz").class_names == names
    else:
        with pytest.raises(InputError, match="may be a class or a missing label"):
            embed(tmp_path / "a.npz")


@pytest.mark.parametrize("twin", [" café", "café\xa0", "cafe\u0301"])
def test_labels_that_look_alike_are_refused(tmp_path, twin):
    np.savez(tmp_path / "a.npz", features=np.eye(4), labels=["café", twin, "A", "a"])
    with pytest.raises(InputError, match=re.escape(f"{'café'!a} and {twin!a}. Spell them alike")):
        embed(tmp_path / "a.npz")


def test_a_damaged_npz_is_read_whole_or_gets_one_line(tmp_path):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, features=np.eye(3), labels=[0, 1, 0])
    sound = path.read_bytes()
    for at in range(len(sound)):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 0x41]) + sound[at + 1 :])
        try:
            np.testing.assert_array_equal(embed(path).features, np.eye(3))
        except InputError as error:
            assert "a.npz" in str(error) and "\n" not in str(error)


def test_ready_features(tmp_path):
    np.savez(tmp_path / "a.npz", features=np.eye(3), labels=["dog", "cat", "dog"])
    got = embed(tmp_path / "a.npz")
    assert (got.class_names, got.labels.tolist()) == (["cat", "dog"], [1, 0, 1])
    np.savez(tmp_path / "a.npz", features=np.eye(2), labels=[0, -1], class_names=["a", "b"])
    with pytest.raises(InputError, match="a label is negative"):
        embed(tmp_path / "a.npz")
    np.savez(tmp_path / "a.npz", features=np.eye(2), labels=[1, 2], class_names=["a", "b"])
    with pytest.raises(InputError, match="labels up to 2, .* Number the classes from 0"):
        embed(tmp_path / "a.npz")
    np.savez(tmp_path / "a.npz", features=np.eye(2), labels=["a", None])
    with pytest.raises(InputError, match="Drop any rows whose label is None"):
        embed(tmp_path / "a.npz")
    np.savez(tmp_path / "a.npz", features=np.eye(3), labels=np.array([{}, {}, {}]))
    with pytest.raises(InputError, match="cannot read .*a.npz .*Object arrays"):
        embed(tmp_path / "a.npz")


def test_refusals(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good = folder(tmp_path / "good", clean())
    huge = folder(tmp_path / "huge", {"a/big.png": encoded(Image.new("1", (9000, 9000)))})
    cases = [
        (tmp_path / "nowhere", {}, "cannot open .*nowhere .No such file"),
        (good / "two words", {}, "holds no images in class folders"),
        (huge, {}, "big.png is over the limit of 64,000,000 pixels"),
        (good, {"cache": "gs://bucket/features"}, "the cache gs:/.* is a URL. Mount it"),
        (good, {"size": 0}, "size: must be at least 32"),
        (good, {"weights": tmp_path / "w.safetensors"}, "weights: there is no file"),
    ]
    if importlib.util.find_spec("safetensors"):
        cases += [(good, {"weights": good / "two words/4.png"}, "not a ResNet-18 in safetensors")]
    for source, options, message in cases:
        with pytest.raises(InputError, match=message) as error:
            embed(source, **{"cache": None} | options)
        assert "\n" not in str(error.value)


def test_unreachable_weights_get_one_line(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("a long\nstory")

    monkeypatch.setattr(pytest.importorskip("huggingface_hub"), "hf_hub_download", offline)
    with pytest.raises(InputError, match=r"^weights: cannot download timm/\S+ .ConnectionError.+$"):
        embed(folder(tmp_path, clean()), cache=None)


def test_roles_default_to_the_papers(tmp_path, caplog):
    names = ("Birds/a", "Traffic Signs.ZIP", "flowers.npz", "mine/a", "README.md", "__MACOSX/a")
    data = str(folder(tmp_path, dict.fromkeys(names, b"")))

    def roles(**given):
        return [list(role) for role in Roles(**given).sources(data).values()]

    assert roles() == [["Birds"], ["flowers"], ["Traffic Signs"]]
    assert caplog.messages == ["These domains have no role, and are not used: mine"]
    assert roles(train=("traffic_signs", "hf:a/b"), test=("MINE",))[::2] == [
        ["Traffic Signs", "hf:a/b"],
        ["mine"],
    ]
    for lists, message in [
        ({"test": ("birds",)}, "domains.train: no domain .* Pass --config.domains.train"),
        ({"test": ("mien",)}, "Did you mean 'mine'"),
        ({"test": ("mine",), "train": ("mine",)}, "listed twice"),
    ]:
        with pytest.raises(InputError, match=message):
            roles(**lists)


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


def test_the_frames_of_one_sign_are_a_group(tmp_path, batches):
    names = ["a/3_1", "a/3_2", "a/4_1", "a/other", "a/yet another", "b/3_1", "b/3_2"]
    files = {f"{n}.png": encoded(Image.fromarray(g)) for n, g in zip(names, GREYS, strict=True)}
    signs = embed(archive(tmp_path / "traffic_signs.zip", files), 32, cache=None)
    assert signs.groups.tolist() == [0, 0, 1, 2, 3, 4, 4]
    birds = embed(archive(tmp_path / "birds.zip", files), 32, cache=None)
    assert birds.groups is None
    with pytest.raises(InputError, match="groups: is not a regular expression"):
        Embedder(groups="(")


def test_a_new_image_gets_the_class_of_the_examples_that_it_resembles(tmp_path, batches):
    random = np.random.default_rng(0)

    def like(kind):
        noisy = GREYS[kind] + random.normal(0, 30, GREYS[kind].shape)
        return encoded(Image.fromarray(noisy.clip(0, 255).astype(np.uint8)))

    names = ["cat", "dog", "élan"]  # One class has far more examples than the others.
    files = {f"{names[kind]}/{i}.png": like(kind) for i, kind in enumerate([0] * 9 + [1, 2])}
    examples, options = folder(tmp_path / "examples", files), {"size": 32, "cache": None}
    new = folder(tmp_path / "new", {f"{i}.png": like(i) for i in range(3)} | {"text.png": b"no"})
    assert classify(new / "2.png", examples, **options) == "élan"
    assert classify([new / f"{i}.png" for i in (1, 0)], examples, **options) == ["dog", "cat"]
    with pytest.raises(InputError, match="cannot read .*text.png"):
        classify([new / "0.png", new / "text.png"], examples, **options)
    with pytest.raises(InputError, match="Pass the image first"):
        classify(examples, new / "0.png", **options)
