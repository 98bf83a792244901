"""Builds libtensorn with make, then each Cython module as an extension linked to it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

MACOS = sys.platform == "darwin"
LIBRARY = "libtensorn.dylib" if MACOS else "libtensorn.so"
ORIGIN = "@loader_path" if MACOS else "$ORIGIN"
C_BUILD = Path("build/ccore").resolve()
JOBS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
HEADERS = [
    str(path) for path in Path("ccore").rglob("*.h") if path.parts[1] not in ("cpu", "tests")
] + ["cuda/shared/common_params.h", "cuda/index/index_params.h"]

# The smallest operations spend their time in these modules. The others are compiled for size.
HOT = {"arguments", "handle", "dispatch", "operands", "tensor", "lazy"}
HOT |= {"map", "reduce", "views", "writes", "index"}
# On Cython's code, the rest of -O2 costs build time and size, and gains next to nothing.
FOR_SPEED = ["-O1", "-foptimize-sibling-calls"]

if os.environ.get("SANITIZE"):  # ccore/Makefile reads it too.
    LINK = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    COMPILE = ["-O1", "-g1", *LINK]
else:
    LINK = [] if MACOS else ["-s"]
    COMPILE = ["-g0", *([] if MACOS else ["-fno-plt"])]


class BuildWithLibrary(build_ext):  # type: ignore[misc]
    def run(self) -> None:
        make = [os.environ.get("MAKE", "make"), "-s", f"-j{JOBS}", "-C", "ccore"]
        if not shutil.which(make[0]):
            raise SystemExit(
                "Building tensorn needs GNU make and a C compiler; make was not found."
            )
        with subprocess.Popen([*make, "BUILD=../build/ccore"]) as making:
            self.translate()
        if making.returncode:
            raise SystemExit("Building libtensorn failed. It needs GCC 11 or Clang 14, or later.")
        self.parallel = JOBS
        if self.inplace:  # An editable install would start afresh in temporary folders.
            self.build_lib, self.build_temp = "build/inplace", "build/objects"
        super().run()
        # The library sits in tensorn/_core, and the extensions find it through their own location.
        beside = Path(self.get_ext_fullpath("tensorn._core.tensor")).with_name(LIBRARY)
        beside.unlink(missing_ok=True)  # A running process keeps the old file.
        self.copy_file(str(C_BUILD / LIBRARY), str(beside))
        if not self.inplace:  # A checkout keeps its symbols, and finds the kernels where they are.
            subprocess.run([os.environ.get("STRIP", "strip"), "-x", beside], check=True)
            kernels = beside.parent.with_name("_kernels")
            shutil.rmtree(kernels, ignore_errors=True)
            shutil.copytree("cuda", kernels)

    def translate(self) -> None:
        # Binding gives functions their signatures. A module without public ones turns it off. So
        # does one with a public class, since a bound method does not check the type of `self`.
        translated = cythonize(
            self.extensions,
            build_dir="build/cython",
            quiet=True,
            compiler_directives={
                "language_level": 3,
                "binding": True,
                "annotation_typing": False,
                "auto_pickle": False,
                "emit_code_comments": False,
            },
        )
        for module, in_c in zip(self.extensions, translated, strict=True):
            module.sources, module.depends = in_c.sources, in_c.depends


def extension(source: Path) -> Extension:
    to_library = os.path.relpath("tensorn/_core", source.parent)
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        depends=HEADERS,
        include_dirs=["ccore", "ccore/include", "cuda", numpy.get_include()],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
            ("CYTHON_CLINE_IN_TRACEBACK", "0"),
            ("CYTHON_COMPRESS_STRINGS", "0"),  # A wheel is compressed already.
        ],
        extra_compile_args=[*(FOR_SPEED if source.stem in HOT else ["-Os"]), *COMPILE],
        libraries=["tensorn"],
        library_dirs=[str(C_BUILD)],
        extra_link_args=[f"-Wl,-rpath,{ORIGIN}/{to_library}", *LINK],
    )


# Python that has declarations beside it is compiled too.
PYTHON = [path for path in Path("tensorn").rglob("*.py") if path.with_suffix(".pxd").exists()]
# The largest first, so that the parallel build ends evenly.
SOURCES = sorted([*Path("tensorn").rglob("*.pyx"), *PYTHON], key=lambda path: -path.stat().st_size)

setup(cmdclass={"build_ext": BuildWithLibrary}, ext_modules=[*map(extension, SOURCES)])
