"""Installs the build in a scratch folder, and uses it as another project would.

CMakeLists.txt beside this file sets the environment.
"""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[1] / "fixtures/release-0.1/examples"
CMAKE = os.environ["BATON_CMAKE"]
PUBLIC_HEADERS = [
    "baton.h",
    "baton/engine/layers/layers.h",
    "baton/engine/onnx/import.h",
    "baton/engine/runtime/criterion.h",
    "baton/engine/runtime/module.h",
]
# The examples do not use the third target. This program links it, and ends well if the import fails as it should.
IMPORTER = """
#include <baton/engine/onnx/import.h>
int main() {
  try {
    baton::import_onnx("missing.onnx");
  } catch (const baton::Error& failure) {
    return failure.code() == baton::Code::file ? 0 : 1;
  }
  return 1;
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(User LANGUAGES CXX)
find_package(baton 0.1 REQUIRED)
add_executable(importer importer.cpp)
target_link_libraries(importer PRIVATE baton::onnx)
file(GLOB headers header_*.cpp)
add_library(headers OBJECT ${headers})
target_link_libraries(headers PRIVATE baton::engine)
"""


class Installation(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.prefix = cls.folder / "prefix"
        cls.call(CMAKE, "--install", os.environ["BATON_BUILD"], "--prefix", cls.prefix)

    @classmethod
    def call(cls, *words):
        """Returns both of its streams."""
        done = subprocess.run(words, cwd=cls.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if done.returncode != 0:
            raise AssertionError(f"{words[0]} ended with {done.returncode}:\n{done.stdout}")
        return done.stdout

    def build(self, project):
        build = self.folder / f"build-{project.name}"
        self.call(CMAKE, "-S", project, "-B", build, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.call(CMAKE, "--build", build)
        return build

    def test_the_released_c_and_cpp_examples_build_and_learn(self):
        build = self.build(EXAMPLES)
        self.call(build / "example-chain")
        self.assertRegex(self.call(build / "example-on-device"), r"-0\.2\) is inside\n.*0\.9\) is outside")

    @unittest.skipUnless(os.environ.get("BATON_JAVA"), "the build has no Java binding")
    def test_the_released_java_program_runs(self):
        library = next(self.prefix.rglob("libbaton_jni.so"))
        jar = self.prefix / "share/java/baton.jar"
        self.call(
            os.environ["BATON_JAVA"], f"-Djava.library.path={library.parent}", "-cp", jar, EXAMPLES / "BindingTest.java"
        )

    def test_each_installed_header_compiles_alone_and_the_importer_links(self):
        include = self.prefix / "include"
        headers = [str(path.relative_to(include)) for path in include.rglob("*.h")]
        self.assertLessEqual(set(PUBLIC_HEADERS), set(headers))
        project = self.folder / "user"
        project.mkdir()
        (project / "CMakeLists.txt").write_text(PROJECT)
        (project / "importer.cpp").write_text(IMPORTER)
        for index, header in enumerate(headers):
            (project / f"header_{index}.cpp").write_text(f"#include <{header}>\n")
        self.call(self.build(project) / "importer")


if __name__ == "__main__":
    unittest.main()
