"""`python -m robusta_cli`, for where the `robusta` script is not on the PATH."""

from robusta_cli.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
