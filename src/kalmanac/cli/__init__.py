"""The `kalmanac` command. Each subcommand has a module, which imports its job only when it runs."""

import click

from .common import Commands
from .navigate import navigate
from .orient import orient
from .smooth import smooth
from .track import track


@click.group(
    cls=Commands, commands=[navigate, orient, smooth, track], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="kalmanac")
def main() -> None:
    """State estimation for logs, with nothing to tune."""
