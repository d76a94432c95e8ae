"""Builds the C evaluator, where there is a compiler. Everything else is in setup.cfg.

It is a plain shared library that knows nothing of Python, since solvers load it too. So one wheel
serves every Python on a platform.
"""

import os
from glob import glob

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext


class BuildLibrary(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        """The extra dot keeps tools from taking it for a module that can be imported."""
        return os.path.join(*fullname.split(".")) + (".1.dll" if os.name == "nt" else ".1.so")

    def get_export_symbols(self, ext: Extension) -> list[str]:
        return []

    def get_libraries(self, ext: Extension) -> list[str]:
        return [] if os.name == "nt" else ["m", "pthread"]

    def build_extension(self, ext: Extension) -> None:
        if self.compiler.compiler_type != "msvc":
            ext.extra_compile_args = ["-std=gnu99", "-O3", "-g0", "-fvisibility=hidden"]
        super().build_extension(ext)


class PlatformWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


LIBRARY = Extension(
    "idaes_tnn.tape.libtnn",
    sorted(glob("idaes_tnn/tape/c/*.c")),
    depends=sorted(glob("idaes_tnn/tape/c/*.h")),
    optional=True,
)

setup(ext_modules=[LIBRARY], cmdclass={"build_ext": BuildLibrary, "bdist_wheel": PlatformWheel})
