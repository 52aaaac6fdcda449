"""`semageo qgis`."""

from pathlib import Path

import click

from semageo.cli import options
from semageo.files import check_output


@click.command()
@click.option(
    "--profile",
    type=options.FILE,
    metavar="DIRECTORY",
    help="The QGIS profile to install into.  [default: the one in use, of each QGIS]",
)
@click.option(
    "--zip", "zip_path", type=options.FILE, help="Write a zip for QGIS's plugin manager, instead of installing."
)
@options.overwrite
def qgis(profile: Path | None, zip_path: Path | None, overwrite: bool) -> None:
    """Add semageo to the Processing Toolbox of QGIS. Close QGIS first."""
    from semageo.cli.qgis_install import install_plugin, write_plugin_zip
    from semageo.cli.qgis_profiles import FLATPAK_ID, find_startup_profiles, get_flatpak_directory

    if zip_path:
        check_output(zip_path, overwrite=overwrite)
        write_plugin_zip(zip_path)
        click.echo(
            f"Plugin written to {zip_path}; in QGIS, choose Plugins > Manage and Install Plugins > Install from ZIP"
        )
        return
    for directory in [profile] if profile else find_startup_profiles():
        click.echo(f"Plugin installed in {install_plugin(directory)}")
        if directory.is_relative_to(get_flatpak_directory()):
            click.echo(
                "To let QGIS from Flatpak start programs outside its sandbox, as it must start semageo, run: "
                f"flatpak override --user --talk-name=org.freedesktop.Flatpak {FLATPAK_ID}"
            )
    click.echo("Start QGIS, and look for semageo in the Processing Toolbox")
