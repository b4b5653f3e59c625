"""Builds the native modules with CMake. They do not link libtorch, so torch is not needed here.

CSU_FAST_NATIVE     1: the CPU modules must build. 0: build no module. Unset: on Linux, try them,
                    and fall back on the PyTorch references.
CSU_FAST_X86        the instruction sets to build beside the baseline. Default: "avx2 avx512".
CSU_FAST_CUDA       1: the CUDA module must build. 0: skip it. Unset: build it if nvcc is found.
CSU_FAST_CUDA_ARCH  nvcc's -arch value. Default: all-major, which includes PTX for newer cards.
CSU_FAST_BUILD_DIR  where to keep object files between builds.
"""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

ROOT = Path(__file__).resolve().parent
WANT_NATIVE = os.environ.get("CSU_FAST_NATIVE", None if sys.platform == "linux" else "0")
WANT_CUDA = os.environ.get("CSU_FAST_CUDA")
NVCC = shutil.which(os.environ.get("CUDACXX", "nvcc"))


def extensions() -> list[Extension]:
    if WANT_NATIVE == "0":
        return []
    backends = ["baseline"]
    if platform.machine().lower() in ("x86_64", "amd64"):
        backends += os.environ.get("CSU_FAST_X86", "avx2 avx512").split()
    if WANT_CUDA == "1" or (NVCC and WANT_CUDA != "0"):
        backends.append("cuda")
    return [
        Extension(
            f"csu_fast._{name}", [], optional=(WANT_CUDA if name == "cuda" else WANT_NATIVE) != "1"
        )
        for name in backends
    ]


class CMakeBuild(build_ext):
    """Configures each back end on its own, so that a broken CUDA toolkit spares the CPU build."""

    def build_extension(self, ext: Extension) -> None:
        backend = ext.name.removeprefix("csu_fast._")
        folder = Path(os.environ.get("CSU_FAST_BUILD_DIR", self.build_temp), backend)
        target = Path(self.get_ext_fullpath(ext.name))
        # The baseline module says which instruction sets the processor has.
        baseline = Path(self.get_ext_fullpath("csu_fast._baseline"))
        if backend.startswith("avx") and not baseline.exists():
            raise CompileError(f"the {backend} kernels need the baseline ones")
        options = {
            "CSU_FAST_BACKEND": backend,
            "CMAKE_BUILD_TYPE": "Release",
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        if backend == "cuda":
            options["CMAKE_CUDA_COMPILER"] = NVCC or "nvcc"
            options["CSU_FAST_CUDA_ARCH"] = os.environ.get("CSU_FAST_CUDA_ARCH", "all-major")
        defines = [f"-D{name}={value}" for name, value in options.items()]
        try:
            subprocess.run(["cmake", "-G", "Ninja", "-S", ROOT, "-B", folder, *defines], check=True)
            subprocess.run(["cmake", "--build", folder], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(f"the {backend} kernels did not build") from error
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(folder / target.name, target)


setup(ext_modules=extensions(), cmdclass={"build_ext": CMakeBuild})
