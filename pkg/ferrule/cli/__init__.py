"""The `ferrule` command. Each subcommand has a file of its own."""

import contextlib
import errno
import sys
from typing import Any

import click

from ferrule.cli.bench import bench_command
from ferrule.cli.cache import cache_command
from ferrule.cli.check import check_command
from ferrule.cli.compile import compile_command
from ferrule.cli.export import export_command
from ferrule.cli.profile import profile_command
from ferrule.cli.run import run_command
from ferrule.cli.terminal import printable
from ferrule.cli.verify import verify_command
from ferrule.errors import FerruleError, InternalError

__all__ = ["main"]


class _Group(click.Group):
    """Shows a user's mistake as a message. Only a fault in Ferrule gets a traceback."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().main(*args, **kwargs)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            with contextlib.suppress(OSError):
                sys.stdout.close()  # Or Python would try again at exit.
            sys.exit(f"Error: cannot write the output: {error.strerror}")

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InternalError:
            raise
        except FerruleError as error:
            lines = map(printable, str(error).split("\n"))
            raise click.ClickException("\n".join(lines)) from error


@click.group(
    cls=_Group,
    commands=[
        bench_command,
        cache_command,
        check_command,
        compile_command,
        export_command,
        profile_command,
        run_command,
        verify_command,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="ferrule")
def main() -> None:
    """Compile ONNX models to C, and run them."""
