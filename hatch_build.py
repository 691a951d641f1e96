"""With FASTREG_PRECOMPILE=1, the wheel holds every kernel, compiled for this platform and Python.

In place of 1, a list of kernels' names, with commas between, makes a quick wheel for tests.
"""

import os
import subprocess
import sys
import tempfile

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_COMPILE = "import sys; from fastreg.jit.workers import precompile; precompile(sys.argv[1:])"


class PrecompileHook(BuildHookInterface):
    setting = os.environ.get("FASTREG_PRECOMPILE", "0")
    is_on = setting not in ("", "0")

    def dependencies(self):
        return self.metadata.core.dependencies if self.is_on else []

    def initialize(self, version, build_data):
        if not self.is_on or version == "editable":
            return
        self.cache = tempfile.TemporaryDirectory()
        names = [] if self.setting == "1" else self.setting.split(",")
        # Numba's settings on the build machine, such as bounds checks, must not reach the wheel.
        plain = {name: text for name, text in os.environ.items() if not name.startswith("NUMBA_")}
        subprocess.run(
            [sys.executable, "-B", "-c", _COMPILE, *names],
            cwd=self.root,
            env={**plain, "NUMBA_CACHE_DIR": self.cache.name},
            check=True,
        )
        build_data["force_include"][self.cache.name] = "fastreg/precompiled"
        build_data.update(pure_python=False, infer_tag=True)
