import json

import pytest
from qgis_session import FAKE_PROGRAM, start_qgis

from semageo.cli.qgis_install import install_plugin


@pytest.fixture(scope="session")
def qgis(tmp_path_factory):
    """One headless QGIS, whose plugin runs semageo with the fake detector. It is skipped if QGIS is not installed."""
    directory = tmp_path_factory.mktemp("qgis")
    plugin_directory = install_plugin(directory / "profiles" / "default")
    (plugin_directory / "program.json").write_text(json.dumps(FAKE_PROGRAM))
    with start_qgis(directory, plugin_directory.parent) as session:
        yield session
