"""The `kalmanac` command. Each subcommand has a module, which imports its job only when it runs."""

import click

from kalmanac.cli.common import Commands
from kalmanac.cli.orient import orient
from kalmanac.cli.smooth import smooth
from kalmanac.cli.track import track


@click.group(cls=Commands, commands=[orient, smooth, track], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kalmanac")
def main() -> None:
    """State estimation for logs, with nothing to tune."""
