"""The commands. They parse flags and call the Python API, importing it only once they run."""
