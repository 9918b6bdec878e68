"""The report of one run: an offline page, made from its records and from clips of its policy."""
