"""Cameras, windows, pictures and faces. A picture is a uint8 array of rows, columns and RGB."""

__all__: list[str] = []
