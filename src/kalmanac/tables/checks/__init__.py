"""Whether a result is possible. If not, the file was misread, and the error names the likely cause and the option."""
