"""Pyodide and the wheels of the runtime's libraries: their pins, and their download through npm and pip."""

import hashlib
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from samescale.errors import DownloadError, SamescaleError
from samescale.runtime.io.atomic import translate_write_errors, write_file_atomically
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.settings import PathLike, get_cache_directory, is_offline
from samescale.runtime.warning_log import NOTICE, log

_WASM_PLATFORM = "pyemscripten_2026_0_wasm32"
_PYTHON_VERSION = "3.14"  # Pyodide's, whichever version publishes.
_TIMEOUT_SECONDS = 900
_MAX_OUTPUT_LINES = 5


@dataclass(frozen=True)
class Asset:
    name: str
    version: str
    sha256: str
    platform: str = _WASM_PLATFORM  # That for which pip selects the wheel.


PYODIDE = Asset("pyodide", "314.0.8", "9a52704e0ae5b07aaacb8e4fed9f1658e8024694a078695ea45ac79dee4cefcb")
WHEELS = (
    Asset("chardet", "7.9.0", "63cb7605417504dbe3bd9cf324234fbe488b743203c7c56c210d7680ab80b2c5"),
    Asset("jinja2", "3.1.6", "85ece4451f492d0c13c5dd7c13a64681a86afae63a5f347908daf103ce6d2f67"),
    Asset("lazy-loader", "0.6", "77253be3391b06124a0e16105bd663b6c54470af1a9ca8e1cf026f38d58ed056"),
    # MarkupSafe has neither a pure nor a WebAssembly wheel, and runs without its extension module.
    Asset(
        "markupsafe",
        "3.0.4",
        "a8e9f292fcda89b324f2f5c91d13f1424a153e40fc2756f38ee23b15835ff300",
        "manylinux_2_28_x86_64",
    ),
    Asset("msgspec", "0.23.0", "1836f50ad87e7c56600b648a1b75c3bbcce62835cb1f489435fc5fee8d068831"),
    Asset("numpy", "2.6.0", "25d2d483a1f15de63ea4a840f2ba0995bcf6e752a51394d67d3460632022a7fc"),
    Asset("python-calamine", "0.12.0", "5ecb19e9637f41008c670023bf54615478f03dc78a356f096ed91fca21ddb603"),
)


def read_asset(asset: Asset) -> bytes:
    """Return the verified content of `asset`. It is downloaded unless the cache has an intact copy."""
    cache_name = f"{asset.name}-{asset.sha256}"
    content = read_cache_entry(cache_name)
    if content is None or hashlib.sha256(content).hexdigest() != asset.sha256:
        content = _download_asset(asset)
        if (actual := hashlib.sha256(content).hexdigest()) != asset.sha256:
            raise DownloadError(
                f"The download of {asset.name} {asset.version} has the SHA-256 {actual}, not {asset.sha256}.",
                "Check which registry npm and pip are configured to use.",
            )
        write_cache_entry(cache_name, content)
    return content


def read_cache_entry(name: str) -> bytes | None:
    try:
        return _get_cache_path(name).read_bytes()
    except OSError:
        return None


def write_cache_entry(name: str, content: bytes) -> None:
    path = _get_cache_path(name)
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_file_atomically(path, content)


def find_program(name: str) -> str:
    if path := shutil.which(name):
        return path
    advice = "Install pip." if name == "pip" else "Install Node.js, which includes it."
    raise SamescaleError(f"Writing an HTML file needs {name}, which is not on PATH.", advice, "A directory does not.")


def run_program(command: list[PathLike], directory: Path) -> str:
    """Run `command` in `directory`. Return "" if it succeeds, and otherwise the end of its output."""
    try:
        process = subprocess.run(
            command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    lines = process.stderr.decode(errors="replace").strip().splitlines()[-_MAX_OUTPUT_LINES:]
    return "\n".join([*lines, f"Its exit status is {process.returncode}."]) if process.returncode else ""


def _get_cache_path(name: str) -> Path:
    return get_cache_directory() / "browser" / name


def _download_asset(asset: Asset) -> bytes:
    program, title = "npm" if asset == PYODIDE else "pip", f"{asset.name} {asset.version}"
    if is_offline():
        raise DownloadError(f"An HTML file needs {title}, which is not cached, and SAMESCALE_OFFLINE is set.")
    command: list[PathLike]
    if program == "npm":
        command = [find_program("npm"), "pack", f"{asset.name}@{asset.version}", "--ignore-scripts"]
        command += ["--loglevel=error", "--fetch-retries=0"]  # Its retries would delay the error by over a minute.
    else:
        command = [sys.executable, "-m", "pip"] if find_spec("pip") else [find_program("pip")]
        command += ["download", f"{asset.name}=={asset.version}", "--no-deps", "--only-binary=:all:"]
        command += [f"--platform={asset.platform}", f"--python-version={_PYTHON_VERSION}"]
    log.log(NOTICE, "Downloading %s with %s. This happens once.", title, program)
    with ScratchDirectory() as scratch:
        failure = run_program(command, scratch.path)
        paths = [*scratch.path.glob("*.tgz"), *scratch.path.glob("*.whl")]
        if failure or not paths:
            raise DownloadError(
                f"{program} could not download {title}, which the first HTML file needs. Check the network, and "
                f"{program}'s proxy and registry settings.\n{failure}"
            )
        return paths[0].read_bytes()
