"""This is the `metatransfer` command, which also runs as `python -m metatransfer`."""

from metatransfer.study.cli.app import app


def main() -> None:
    app(prog_name="metatransfer")


if __name__ == "__main__":
    main()
