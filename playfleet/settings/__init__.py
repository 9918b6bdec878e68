"""The config: its schema, in ML-Agents' key names, and how files and flags become one."""
