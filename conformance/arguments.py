"""What the checks' command lines share."""

import argparse
import re


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def regular_expression(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None
    return text


def add_pattern(parser: argparse.ArgumentParser, searched: str) -> None:
    purpose = f"a regular expression, searched for in {searched}"
    parser.add_argument("pattern", nargs="?", default="", type=regular_expression, help=purpose)


def check_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--processes", type=positive, default=1)
    return parser
