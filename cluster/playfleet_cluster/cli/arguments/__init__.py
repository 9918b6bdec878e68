"""Each command's arguments. These modules import nothing slow, so `--help` is quick."""
