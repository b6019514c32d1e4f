"""Runs samescale, or its tests, from a fresh clone. It first sets up .venv, and needs only Python.

python3 dev.py demo      any samescale command
python3 dev.py test      the tests; further arguments go to pytest, such as -m slow for the slow ones
python3 dev.py coverage  all tests, and report the lines that they do not run, also in htmlcov/
python3 dev.py lint      ruff, mypy and import-linter
python3 dev.py docs      build the manual in site/; a broken link or anchor is an error
python3 dev.py pyodide   download Pyodide into .pyodide, for the tests of the HTML file; needs npm
python3 dev.py install   install at once what all of these need, so that they can run in parallel
python3 dev.py lock      rewrite constraints.txt after a change to pyproject.toml; --upgrade moves every pin

.venv uses the interpreter in SAMESCALE_PYTHON, else the version in .python-version if it is on PATH, else the running
one. An older Python can run this script to find a newer one, so it avoids recent syntax.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
LOCK = ROOT / "constraints.txt"
MINIMUM_VERSION = "3.14"
EXTRAS = "test", "lint", "docs"
PYODIDE = ROOT / ".pyodide"
BUILD_RUNTIME = "from samescale.browser.bundle import build_runtime_archives; build_runtime_archives()"
PYTEST = "-m", "pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadgroup", "--no-loadscope-reorder"
COVERAGE_OPTIONS = "-m", "", "--cov", "--cov-report=term", "--cov-report=html"


def get_executable(name):
    return VENV / ("Scripts" if os.name == "nt" else "bin") / name


def run_command(*command, cwd=None):
    if exit_status := subprocess.run(command, cwd=cwd).returncode:
        sys.exit(exit_status)


def parse_version(text):
    return tuple(map(int, text.split(".")))


def query_version(interpreter):
    """Return the (major, minor) version of `interpreter`, or () if it does not run, as with an inactive pyenv shim."""
    command = interpreter, "-c", "import sys; print('%d.%d' % sys.version_info[:2])"
    try:
        return parse_version(subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True))
    except (OSError, ValueError, subprocess.CalledProcessError):
        return ()


def find_interpreter():
    """Return the path and version of the interpreter for .venv, or exit if none has MINIMUM_VERSION."""
    override = os.environ.get("SAMESCALE_PYTHON")
    default = "python" + (ROOT / ".python-version").read_text().strip()
    for candidate in [override] if override else [default, sys.executable]:
        path = shutil.which(candidate)
        if path and (version := query_version(path)) >= parse_version(MINIMUM_VERSION):
            return path, version
    problem = f"SAMESCALE_PYTHON={override} is not such an interpreter" if override else f"{default} is not on PATH"
    sys.exit(f"samescale needs Python {MINIMUM_VERSION} or newer, and {problem}.")


def create_venv():
    """Create .venv with pip, replacing one whose Python version differs from the selected interpreter's."""
    interpreter, version = find_interpreter()
    if query_version(get_executable("python")) != version:
        run_command(interpreter, "-m", "venv", "--clear", VENV)
    elif not shutil.which("pip", path=get_executable("pip").parent):
        run_command(get_executable("python"), "-m", "ensurepip", "--default-pip")


def install_packages(*requirements):
    """Install with pip or, if SAMESCALE_UV is the path of uv, with that. It is faster, but ignores pip's settings."""
    python, uv = get_executable("python"), os.environ.get("SAMESCALE_UV")
    installer = (uv, "pip", "install", "--python", python) if uv else (python, "-m", "pip", "install")
    run_command(*installer, "--quiet", *requirements, cwd=ROOT)


def install_project(*extras):
    """Install the locked versions: once, and again when pyproject.toml, the lock or the Python version changes."""
    create_venv()
    stamps = [VENV / f"installed-{name}" for name in ("samescale", *extras)]
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + LOCK.read_bytes() + bytes(ROOT)).hexdigest()
    if all(stamp.exists() and stamp.read_text() == digest for stamp in stamps):
        return
    print(f"Installing into {VENV}. This takes a minute or two, once.", file=sys.stderr)
    install_packages("--constraint", LOCK, "--editable", f".[{','.join(extras)}]" if extras else ".")
    for stamp in stamps:
        stamp.write_text(digest)


def install_pyodide():
    """Download and compile the runtime of the HTML file into PYODIDE, which the tests use as samescale's cache."""
    install_project("test")
    os.environ["SAMESCALE_CACHE"] = str(PYODIDE)
    run_command(get_executable("python"), "-c", BUILD_RUNTIME)


def write_lock(*arguments):
    """Write constraints.txt with uv, which unlike pip resolves for every platform at once."""
    create_venv()
    install_packages("uv>=0.14.1")
    inputs = "pyproject.toml", *(f"--extra={name}" for name in EXTRAS), "--python-version", MINIMUM_VERSION
    options = "--universal", "--no-header", "--no-annotate", "--output-file", LOCK, *arguments
    run_command(get_executable("uv"), "--quiet", "pip", "compile", *inputs, *options, cwd=ROOT)


def main(command="--help", *arguments):
    if command in ("test", "coverage"):
        install_project("test")
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The workers already use every core.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Otherwise each subprocess of a test compiles samescale again.
        options = COVERAGE_OPTIONS if command == "coverage" else ()
        run_command(get_executable("python"), *PYTEST, *options, *arguments, cwd=ROOT)
    elif command == "lint":
        install_project("lint")
        for tool, *options in (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]):
            run_command(get_executable(tool), *options, cwd=ROOT)
    elif command == "docs":
        install_project("docs")
        run_command(get_executable("zensical"), "build", "--clean", "--strict", cwd=ROOT)
    elif command == "pyodide":
        install_pyodide()
    elif command == "install":
        install_project(*EXTRAS)
    elif command == "lock":
        write_lock(*arguments)
    else:
        install_project()
        run_command(get_executable("samescale"), command, *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
