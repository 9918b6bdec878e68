"""The networks of Unreal's Learning Agents. `snapshot` and `actions` need no torch."""
