"""The ``idaes-tnn`` command. A subcommand's module loads only when it runs, to keep help fast."""

from __future__ import annotations

import json
import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import import_module

from idaes_tnn.cli.arguments import parse
from idaes_tnn.cli.outcome import Exit, Reply, plain

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit code. Only the result goes to standard output."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    outcome = _run(words)
    as_json = "--json" in words and words[0] != "demo"
    text = json.dumps(plain(outcome.data), indent=2, allow_nan=False) if as_json else outcome.text
    try:
        if text:
            encoding = sys.stdout.encoding or "utf-8"
            print(text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        return _failure(Exit.BAD_INPUT, f"Cannot write the result: {error.strerror}.").code
    return outcome.code


def _run(words: list[str]) -> Reply:
    try:
        options = parse(words)
        if options.command == "demo":
            return import_module(f"{__name__}.demo").run(options)
        with _chatter_to_stderr():
            module = "importing" if options.command == "import" else options.command  # a keyword
            return import_module(f"{__name__}.{module}").run(options)
    except KeyboardInterrupt:
        return _failure(Exit.INTERRUPTED, "Interrupted.")
    except BrokenPipeError:
        return Reply("", {})
    except OSError as error:
        named = error.filename is not None and error.strerror
        return _failure(Exit.BAD_INPUT, f"{error.filename}: {error.strerror}." if named else error)
    except (ValueError, ImportError) as error:
        return _failure(Exit.BAD_INPUT, error)
    except MemoryError:
        return _failure(Exit.FAILED, "Out of memory. Use fewer rows or a smaller network.")
    except Exception as error:
        traceback.print_exc()
        return _failure(Exit.DEFECT, f"{error!r}. This is a defect in idaes-tnn; please report it.")


def _failure(code: Exit, message: object) -> Reply:
    print(f"idaes-tnn: error: {message}", file=sys.stderr)
    return Reply("", {"status": "error", "message": str(message)}, code)


@contextmanager
def _chatter_to_stderr() -> Iterator[None]:
    """Divert what libraries print, compiled ones included, and show warnings as single lines."""
    sys.stdout.flush()
    real, saved = sys.stdout, os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"idaes-tnn: warning: {message}")
            yield
    finally:
        real.flush()
        os.dup2(saved, 1)
        os.close(saved)
