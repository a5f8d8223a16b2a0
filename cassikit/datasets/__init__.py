"""Public data that is fetched on request. Each `.txt` lists a data set's files with their hashes."""
