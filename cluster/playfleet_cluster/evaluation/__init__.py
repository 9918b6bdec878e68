"""Playing policies without learning: `playfleet eval`, and `playfleet train --inference`."""
