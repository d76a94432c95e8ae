"""``python -m idaes_tnn`` is the ``idaes-tnn`` command."""

from idaes_tnn.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
