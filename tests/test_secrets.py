"""Credentials in URLs reach no message and no file."""

import logging
import random
import subprocess
import sys
import traceback
from pathlib import PurePosixPath, PureWindowsPath

import pytest
from scenes import paint_scene, read_layer, write_raster
from server import serve_directory

import semageo
from semageo.config import DetectionConfig
from semageo.modelfile.file import open_model
from semageo.urls import redact, redact_location, strip_signature

pytestmark = pytest.mark.usefixtures("fake_detector")
SECRET = "hunter2"


@pytest.fixture
def host(tmp_path):
    write_raster(tmp_path / "served" / "my scene.tif", paint_scene(), driver="COG")
    with serve_directory(tmp_path / "served") as host:
        yield host


def generate_url(rng):
    """Return a URL with secrets, and its expected display name."""
    scheme = rng.choice(["https://", "http://", "/vsicurl/https://", "zip+https://"])
    user_info = rng.choice(["", f"{SECRET}@", *(f"me:a{symbol}{SECRET}@" for symbol in "x/?#@ ':")])
    address = rng.choice(["example.org", "127.0.0.1:80", "[::1]:80"])
    address += rng.choice(["/a.tif", "/my scene.tif", "/it's (1)/a@2x.tif", "/my files/download"])
    parameters = [f"sig={SECRET}", *rng.sample(["n=UTF-8''a", "n=a b.tif", 'n="a"', "n=a?b", "n=http://c/@"], 2)]
    query = rng.choice(["", "?" + "&".join(rng.sample(parameters, 3)) + f"&token={SECRET}"])
    return scheme + user_info + address + query, scheme + address


def test_redaction_of_generated_urls():
    rng = random.Random(0)
    for _ in range(2000):
        (url, name), (other_url, other_name) = generate_url(rng), generate_url(rng)
        assert redact_location(url) == name
        for template in ("{} does not exist; check it", "cannot open '{}' (HTTP 403)", "{}: failed, as did {}"):
            assert redact(template.format(url, other_url)) == template.format(name, other_name)
        assert SECRET not in redact(f"{PurePosixPath(url)} does not exist")


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        (
            f"/vsicurl?header.Authorization={SECRET}&url=https%3A%2F%2Fa.org%2Fb.tif%3Fs%3D1",
            "/vsicurl/https://a.org/b.tif",
        ),
        (f"https://a.org/b.tif?name=two {SECRET}", "https://a.org/b.tif"),
        (f"https://a.org/b.tif#access_token={SECRET}", "https://a.org/b.tif"),
        (f"PG:host=a password='my {SECRET}' table=b", "PG:host=a password=*** table=b"),
        ("scenes/what?.tif", "scenes/what?.tif"),
        ("file://C:/me@home/a.tif", "file://C:/me@home/a.tif"),
    ],
)
def test_redact_location(location, expected):
    assert redact_location(location) == expected


def test_redact_handles_url_as_windows_path():
    assert redact(str(PureWindowsPath(f"https://me:{SECRET}@a.org/b?{SECRET}"))) == r"https:\a.org\b"


def test_strip_signature_keeps_only_selecting_parameters():
    first, renewed, other = (
        strip_signature(f"https://a.org/b.tif?{query}")
        for query in ("date=1&sig=a&se=1", "se=2&sig=b&date=1", "date=2&sig=a&se=1")
    )
    assert first == renewed != other


@pytest.mark.parametrize(
    "command",
    [
        "detect URL -o a.gpkg",
        "detect scene.tif -o a.gpkg --aoi URL",
        "detect scene.tif -o a.gpkg --model URL",
        "detect scene.tif -o a.gpkg --elevation URL",
        "detect scene.tif -o a.gpkg --tile-size URL",
        "detect scene.tif -o URL",
        "inspect URL",
        "count URL --grid 10",
        "evaluate URL",
        "explain URL -o a.tif",
        "export URL -o a.onnx",
        "train URL -o a.safetensors",
    ],
)
def test_error_has_no_secret(scene, host, cli, monkeypatch, command):
    monkeypatch.chdir(scene.parent)
    url = f"http://me:{SECRET}@{host}/no such.tif?name=it's one&sig={SECRET}"
    assert SECRET not in cli.run_expecting_error(*(url if word == "URL" else word for word in command.split()))


def test_library_traceback_and_logs_have_no_secret(tmp_path, host, caplog):
    (tmp_path / "served" / "faults").write_text("ok 503 cut")
    url = f"http://me:{SECRET}@{host}/my scene.tif?sig={SECRET}"
    with caplog.at_level(logging.INFO):
        assert len(semageo.detect(url)) == 4
        for options in ({"aoi": url}, {"model": url}, {"inputs": url.replace("my ", "")}):
            with pytest.raises(semageo.SemageoError) as caught:
                semageo.detect(**{"inputs": url} | options)
            assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert "503" in caplog.text
    assert SECRET not in caplog.text


def test_unexpected_traceback_has_no_secret():
    script = "import sys, semageo.cli.main as cli; cli.run = lambda: int(sys.argv[1]); cli.main()"
    process = subprocess.run([sys.executable, "-c", script, f"http://a/b?sig={SECRET}"], capture_output=True, text=True)
    assert "ValueError" in process.stderr and "http://a/b" in process.stderr
    assert SECRET not in process.stderr


def test_urls_that_differ_in_query_get_distinct_names(tmp_path, host, cli):
    (tmp_path / "out").mkdir()
    urls = [f"http://{host}/my scene.tif?name=UTF-8''a&date={year}&sig={SECRET}" for year in (2023, 2024)]
    result = cli.run("detect", *urls, "missing.tif", "-o", tmp_path / "out" / "all.gpkg", "--json")
    counts = read_layer(tmp_path / "out" / "all.gpkg")["source"].value_counts().to_dict()
    assert counts == {f"http://{host}/my scene.tif (1)": 4, f"http://{host}/my scene.tif (2)": 4}
    assert SECRET not in result.out + result.err
    assert [SECRET.encode() in path.read_bytes() for path in (tmp_path / "out").iterdir()] == [False, False]


@pytest.mark.parametrize("elevation", [f"https://me:{SECRET}@dem.org", f"PG:host=dem.org password={SECRET}"])
def test_layer_metadata_has_no_secret(elevation):
    stored = DetectionConfig(elevation=elevation).get_result_settings(open_model().metadata)["elevation"]
    assert "dem.org" in stored and SECRET not in stored


@pytest.mark.parametrize("is_edited", [False, True])
def test_outputs_derived_from_a_layer_have_no_secret(tmp_path, host, cli, monkeypatch, is_edited):
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    url, layer = f"http://me:{SECRET}@{host}/my scene.tif?sig={SECRET}", tmp_path / "objects.gpkg"
    if is_edited:
        semageo.detect(url).assign(source=url).to_file(layer)
    else:
        semageo.detect_to_file(url, layer)
    results = [
        cli("count", layer, "--grid", "100", "--by", "source", "-o", "counts.geojson"),
        cli("compare", layer, url, "-o", "changes.geojson"),
        cli("plot", layer, "-o", "map.pdf"),
    ]
    assert not any(SECRET in result.out + result.err for result in results)
    assert [SECRET.encode() in path.read_bytes() for path in (tmp_path / "out").iterdir()] == [False] * 3


def test_sources_that_differ_in_query_stay_distinct(scene):
    objects = semageo.detect(scene)
    objects["source"] = [f"s3://bucket/scene.tif?id={index % 2}&sig={SECRET}" for index in range(len(objects))]
    with pytest.warns(semageo.SemageoWarning, match="searched area"):
        counts = semageo.count(objects, grid=1000, by="source")
    assert set(counts["source"]) == {"s3://bucket/scene.tif (1)", "s3://bucket/scene.tif (2)"}
