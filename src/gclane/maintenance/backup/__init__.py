"""The backup folder: its format, and reading and writing its parts. README.md describes the format."""
