"""Times tensorn against NumPy and PyTorch. `python -m bench --help` lists the options."""
