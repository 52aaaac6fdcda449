import sys
from pathlib import Path

import pytest


def test_installing_changes_one_line_of_the_settings(tmp_path, cli):
    settings = tmp_path / ("qgis.org" if sys.platform == "darwin" else "QGIS") / "QGIS3.ini"
    settings.parent.mkdir()
    before = b"[A]\nx=@Variant(\\0\xe9)\n\n[PythonPlugins]\nsemageo_provider=false\nother=true\n\n[Z]\ny=1\n"
    settings.write_bytes(before)
    cli("qgis", "--profile", tmp_path)
    assert settings.read_bytes() == before.replace(b"false", b"true")


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    """The directory that holds QGIS3 and QGIS4, in an empty home directory."""
    monkeypatch.delenv("QGIS_CUSTOM_CONFIG_PATH", raising=False)
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    monkeypatch.setattr("platformdirs.user_data_path", lambda *_, **__: tmp_path / "QGIS")
    return tmp_path / "QGIS"


def create_profiles(directory, names, index_text=""):
    for name in names:
        (directory / "profiles" / name).mkdir(parents=True)
    (directory / "profiles/profiles.ini").write_text(f"[core]\n{index_text}\n", "utf-8")


def list_enabled_profiles(root):
    """Return the relative path of each profile that has the plugin, and the settings files that enable it."""
    profiles = [path.parents[2] for path in root.rglob("semageo_provider")]
    return {path.relative_to(root).as_posix(): sorted(file.name for file in path.glob("*/*.ini")) for path in profiles}


@pytest.mark.parametrize(
    ("index_text", "expected_name"),
    [
        ("", "default"),
        ("defaultProfile=work", "work"),
        ("defaultProfile=default\r\nlastProfile=work\r", "work"),
        ("defaultProfile=default\nlastProfile=work\nselectionPolicy=1", "default"),
        ("lastProfile=work\nselectionPolicy=2", "work"),
        ("defaultProfile=work\nlastProfile=deleted", "work"),
        (r'lastProfile="B\xfcro, \xe9\x63ole"', "Büro, école"),
        ('lastProfile="Büro, école"', "Büro, école"),
    ],
)
def test_installs_into_the_profile_that_qgis_starts(data_directory, cli, index_text, expected_name):
    create_profiles(data_directory / "QGIS3", ["default", "work", "Büro, école"], index_text)
    cli("qgis")
    assert list_enabled_profiles(data_directory) == {f"QGIS3/profiles/{expected_name}": ["QGIS3.ini"]}


def test_installs_into_each_qgis_that_has_profiles(tmp_path, data_directory, cli):
    create_profiles(data_directory / "QGIS4", ["work"], "lastProfile=work")
    create_profiles(tmp_path / ".var/app/org.qgis.qgis/data/QGIS/QGIS3", ["default"])
    assert "flatpak override" in cli("qgis").out
    assert list_enabled_profiles(tmp_path) == {
        "QGIS/QGIS4/profiles/work": ["QGIS4.ini"],
        ".var/app/org.qgis.qgis/data/QGIS/QGIS3/profiles/default": ["QGIS3.ini"],
    }


def test_installs_for_both_versions_before_qgis_first_starts(data_directory, cli):
    cli("qgis")
    assert list_enabled_profiles(data_directory) == {
        "QGIS3/profiles/default": ["QGIS3.ini"],
        "QGIS4/profiles/default": ["QGIS4.ini"],
    }
