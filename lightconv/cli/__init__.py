"""The command line: flags go in, and tables or JSON come out. The API does the work."""

from lightconv.cli.program import main, run

__all__ = ["main", "run"]
