"""What the library chose on this machine."""

from importlib import import_module

from tensorn._core.memory import cpu_config


def show_config() -> None:
    """Print the version, the instruction set, the threads and the back end of matrix products."""
    settings = {
        "tensorn": import_module("tensorn").__version__,
        **cpu_config(),
        **import_module("tensorn._products")._backend_config(),
    }
    for name, value in settings.items():
        print(f"{name}: {value}")
