"""The public functions, one module per group. `semageo/__init__.py` imports each module on first use."""
