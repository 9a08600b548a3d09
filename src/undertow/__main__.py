"""`python -m undertow`: explain a script, describe this machine, or measure and clear the cache of machine code."""

from __future__ import annotations

import argparse
import runpy
import sys
import traceback
from pathlib import Path

from undertow import explain, settings
from undertow.inspect import machine
from undertow.inspect.words import counted, size
from undertow.runtime import disk


def _run(script: str, arguments: list[str]) -> int | str | None:
    """Run a script as `python` would, and return what it would exit with."""
    sys.argv[:] = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(script).resolve().parent)
    path = str(Path(script).absolute())  # its lines are looked up later, perhaps from another folder
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as stop:
        return stop.code
    except (Exception, KeyboardInterrupt) as error:
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _explain(options: argparse.Namespace) -> int | str | None:
    # A long run must not be lost to a slip in a path.
    Path(options.script).open("rb").close()
    page = options.html and options.html.absolute()
    if page:
        if page.exists() and page.samefile(options.script):
            return "explain: --html names the script itself. Give another file for the page."
        page.open("a").close()
    with explain() as report:
        status = _run(options.script, options.arguments)
    if page:
        report.save(page)
    print(f"\n{report.text(options.all)}")
    return status


def _info(options: argparse.Namespace) -> None:
    for name, fact in machine.facts().items():
        print(f"{name:<18}{fact}")


def _cache(options: argparse.Namespace) -> None:
    folder = settings.current.cache_folder()
    files, nbytes = disk.usage(folder)
    if options.action == "clear":
        disk.clear(folder)
        print(f"Removed {counted(files, 'file')}, {size(nbytes)}, from {folder}")
    else:
        print(f"{counted(files, 'file')}, {size(nbytes)} of at most {size(disk.MAX_BYTES)}, in {folder}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m undertow")
    commands = parser.add_subparsers(dest="command", required=True)

    command = commands.add_parser("explain", help="run a script, and report by line what Undertow did")
    command.add_argument("--html", type=Path, metavar="FILE", help="also write the viewer to this file")
    command.add_argument("--all", action="store_true", help="print every line, block and kernel")
    command.add_argument("script")
    command.add_argument("arguments", nargs=argparse.REMAINDER, help="all that follows the script is passed to it")
    command.set_defaults(run=_explain)

    commands.add_parser("info", help="print versions, processor, BLAS, threads and devices").set_defaults(run=_info)

    command = commands.add_parser("cache", help="measure or clear the machine code on disk")
    command.add_argument("action", nargs="?", choices=("size", "clear"), default="size")
    command.set_defaults(run=_cache)
    return parser


def main() -> int | str | None:
    options = _parser().parse_args()
    try:
        return options.run(options)
    except OSError as error:
        return f"{options.command}: {error}"


if __name__ == "__main__":
    sys.exit(main())
