"""Files in and out, for every command."""

from kalmanac.io.files import read_table, write_table, writer_for
from kalmanac.io.source import FileError, Source

__all__ = ["FileError", "Source", "read_table", "write_table", "writer_for"]
