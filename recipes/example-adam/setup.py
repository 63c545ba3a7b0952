"""The pip build: it has the Makefile put the library into the package."""

import os
import subprocess

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildWithMake(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", "/") + ".so"

    def build_extension(self, ext: Extension) -> None:
        output = self.get_ext_fullpath(ext.name)
        os.makedirs(os.path.dirname(output), exist_ok=True)
        subprocess.run(["make", f"OUTPUT={output}"], check=True)


setup(
    packages=["tinyadam"],
    ext_modules=[Extension("tinyadam.libtinyadam", ["adam.cu"])],
    cmdclass={"build_ext": BuildWithMake},
)
