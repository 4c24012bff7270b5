"""Development tasks. `nox` runs the tests once, and `nox --list` shows the rest."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import nox

ROOT = Path(__file__).parent.resolve()
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
PYTHONS = sorted({*nox.project.python_versions(PROJECT), THIS_PYTHON})
COMPILERS = ["gcc", "clang"]
DEFAULT_COMPILER = "gcc" if shutil.which("gcc") else "clang"
BENCHMARK_NEEDS = ("--requirement", "benchmarks/requirements.txt")
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}

nox.needs_version = ">=2025.2.9"
nox.options.error_on_missing_interpreters = True
nox.options.sessions = [f"tests(python='{THIS_PYTHON}', cc='{DEFAULT_COMPILER}')"]


@nox.session
@nox.parametrize("cc", COMPILERS)
@nox.parametrize("python", PYTHONS)
def tests(session: nox.Session, cc: str) -> None:
    """Install the working tree and test it. `cc` builds both Ferrule and the models."""
    environment = {"CC": cc, **NO_TELEMETRY}
    session.install(".", *group("test"), env=environment)
    session.run("pytest", "--numprocesses=logical", *session.posargs, env=environment)


@nox.session
def slow(session: nox.Session) -> None:
    """Run the tests that take long, or need Chromium or Dask."""
    marked(session, "slow", *group("slow"))


@nox.session
def conformance(session: nox.Session) -> None:
    """Run ONNX's node cases. After `--`, a pattern picks some by name, and `--fifth` a fifth."""
    # The cases take their results from ml_dtypes. ONNX leaves a cast from a float undefined past an
    # integer's range, where older releases wrap and newer ones saturate, as Ferrule does.
    session.install(".", "ml_dtypes>=0.7")
    session.run("python", "-m", "tests.conformance", *session.posargs)


@nox.session
def fuzz(session: nox.Session) -> None:
    """Compare two builds of 5,000 random graphs with oracles. See `-- --help`."""
    session.install(".", *group("test"))
    environment = {"PYTHONPATH": "tests", **NO_TELEMETRY}
    session.run("python", "-m", "tests.fuzz", *session.posargs, env=environment)


@nox.session
def sanitize(session: nox.Session) -> None:
    """Run generated code and csrc/ under ASan and UBSan, and the pool under TSan."""
    marked(session, "sanitize", *group("test"))


@nox.session
def cross(session: nox.Session) -> None:
    """Run exported C on other CPUs in QEMU."""
    marked(session, "cross", *group("test"), *BENCHMARK_NEEDS)


@nox.session
def systems(session: nox.Session) -> None:
    """Run exported C under Wine, and build it for macOS. Needs MinGW and Wine."""
    marked(session, "systems", *group("test"), "ziglang", workers=0)


@nox.session
def models(session: nox.Session) -> None:
    """Check real models, and time them beside ONNX Runtime, with their compiles."""
    session.install("--no-deps", "silero-vad")  # It runs without torchaudio.
    needs = (*group("slow"), *BENCHMARK_NEEDS, "soundfile", "soxr")
    marked(session, "downloads and not cross", *needs, workers=0)
    engines = ["--engines", "ferrule", "onnxruntime", "--rounds=7"]
    session.run("python", "-m", "benchmarks", "--real", *engines, env=NO_TELEMETRY)


@nox.session
def classical(session: nox.Session) -> None:
    """Check models from scikit-learn, LightGBM and XGBoost, and time trees. See `-- --help`."""
    session.install(".", *group("test"), "--requirement", "benchmarks/requirements-trees.txt")
    session.run("pytest", "-m", "slow", "tests/models/test_estimators.py", env=NO_TELEMETRY)
    session.run("python", "-m", "benchmarks.trees", *session.posargs, env=NO_TELEMETRY)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style and the layering of imports."""
    session.install(*group("lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("cython-lint", *Path("pkg").rglob("*.pyx"), *sorted(Path("pkg").rglob("*.pxi")))
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": "pkg"})


@nox.session
def typecheck(session: nox.Session) -> None:
    """Check types, and that the core's stub agrees with the extension."""
    session.install(".", *group("typecheck"))
    session.run("mypy")
    session.run("stubtest", "--mypy-config-file=pyproject.toml", "ferrule.core")


@nox.session
def bench(session: nox.Session) -> None:
    """Time Ferrule beside ONNX Runtime and OpenVINO. Arguments go after `--`."""
    session.install(".", *BENCHMARK_NEEDS)
    session.install("--no-deps", "openvino")  # Its dependencies include a telemetry client.
    session.run("python", "-m", "benchmarks", *session.posargs, env=NO_TELEMETRY)


@nox.session
def language(session: nox.Session) -> None:
    """Time language models beside GenAI and llama.cpp. Needs CMake and a C++ compiler."""
    session.install(".", *BENCHMARK_NEEDS)
    session.run("python", "-m", "benchmarks.language", *session.posargs, env=NO_TELEMETRY)


@nox.session
def build(session: nox.Session) -> None:
    """Write the last commit's sdist and wheel to dist/, reproducibly."""
    if git(session, "status", "--porcelain"):
        session.warn("The tree has uncommitted changes, which the build leaves out.")
    session.install(*group("build"))
    build_distributions(session, ROOT)


@nox.session
def package(session: nox.Session) -> None:
    """Check that the last commit builds reproducibly, and works once installed elsewhere."""
    session.install(*group("build"))
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        first, second = Path(folder, "first"), Path(folder, "another", "place")
        for clone in (first, second):
            git(session, "clone", "--quiet", ROOT, clone)
            build_distributions(session, clone)
        for built in sorted(first.glob("dist/*")):
            if built.read_bytes() != (second / "dist" / built.name).read_bytes():
                session.error(f"{built.name} differs between two builds")
            session.log(f"{built.name} is the same from both folders")

        (wheel,) = first.glob("dist/*.whl")
        for name, requirement in {"wheel": wheel, "git": f"git+{ROOT.as_uri()}"}.items():
            session.run("python", "-m", "venv", name)
            python = Path(folder, name, "bin", "python")
            session.run(python, "-m", "pip", "install", "--quiet", requirement, external=True)
            session.run(
                python,
                first / "examples" / "digits" / "classify.py",
                env={"FERRULE_CACHE_DIR": os.fspath(Path(folder, name, "cache"))},
                external=True,
            )


def marked(session: nox.Session, marks: str, *needs: str, workers: int | str = "logical") -> None:
    """Install the working tree, and run the tests that an expression of markers picks."""
    session.install(".", *needs)
    command = ["pytest", f"--numprocesses={workers}", "-m", marks]
    session.run(*command, *session.posargs, env=NO_TELEMETRY)


def build_distributions(session: nox.Session, checkout: Path) -> None:
    """Build the sdist from the checkout's last commit, and the wheel from that sdist."""
    commit_time = git(session, "-C", checkout, "log", "-1", "--format=%ct")
    environment = {"SOURCE_DATE_EPOCH": commit_time}
    os.umask(0o022)  # The wheel records its files' permissions.
    session.run("python", "-m", "build", "--no-isolation", checkout, env=environment)


def group(name: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(PROJECT, name)


def git(session: nox.Session, *arguments: str | Path) -> str:
    output = session.run("git", *arguments, external=True, silent=True, log=False, stderr=None)
    return str(output).strip()
