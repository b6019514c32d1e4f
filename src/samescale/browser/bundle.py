"""The runtime of the HTML file: Pyodide, the libraries and part of samescale, with their Python files as bytecode."""

import hashlib
import io
import re
import sys
import zipfile
from collections.abc import Callable, Mapping
from importlib import metadata
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from samescale.browser import assets
from samescale.browser.archives import pack_archive, unpack_archive
from samescale.errors import SamescaleError
from samescale.runtime.io.atomic import translate_write_errors
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.warning_log import NOTICE, log

type Files = dict[str, bytes]

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_STANDARD_LIBRARY = "lib/python3.14"
_PYODIDE_MAGIC_NUMBER = b"+\x0e\r\n"  # The version of its bytecode.
SITE_PACKAGES = f"{_STANDARD_LIBRARY}/site-packages"
_PYODIDE_FILE_NAMES = "pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm", "pyodide-lock.json"
_OWN_PATHS = re.compile(
    r"(?!.*__pycache__)(runtime|pages)/.*\.\w+|browser/(\w+\.js|(__init__|archives|document|worker)\.py)"
    r"|(__init__|errors|messages|version)\.pyi?"
)
_UNUSED_STANDARD_PATHS = re.compile(
    r"(_pyrepl|multiprocessing|sqlite3|unittest|wsgiref|xml|xmlrpc|zoneinfo)/.*"
    r"|(_pydatetime|_pydecimal|_pyio|doctest|ftplib|imaplib|mailbox|pdb|pickletools|pydoc|smtplib)\.py"
)
_UNUSED_WHEEL_PATHS = re.compile(
    r".*(\.dist-info/|/tests/|\.(pyi|pxd|pyx|h|c|a|yaml)$|linux-gnu\.so$|_tests\.cpython)"
    r"|numpy/(_core/(include|lib)|_pyinstaller|f2py|random/_examples|testing)/"
)
# `legacy` writes each .pyc beside its source, where Python imports it once the source is gone.
_COMPILE_SCRIPT = """
import compileall, py_compile
mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
assert compileall.compile_dir("lib", maxlevels=99, quiet=1, legacy=True, invalidation_mode=mode, optimize={})
"""


def build_runtime_archives() -> tuple[list[bytes], str]:
    """Return the archives of Pyodide, the wheels and samescale, which are cached, and the text of their licences."""
    wheels = {asset: zipfile.ZipFile(io.BytesIO(assets.read_asset(asset))) for asset in assets.WHEELS}
    pins = repr((assets.PYODIDE, assets.WHEELS)).encode() + Path(__file__).read_bytes()
    own_files = _collect_own_files()
    archives = [
        _build_cached_archive(pins, lambda: _compile_sources(_collect_pyodide_files(), optimize=2)),
        _build_cached_archive(pins + b"wheels", lambda: _compile_sources(_collect_wheel_files(wheels), optimize=2)),
        _build_cached_archive(pins + pack_archive(own_files), lambda: _compile_sources(own_files, optimize=0)),
    ]
    return archives, _collect_licences(wheels)


def run_under_pyodide(script: str, directory: Path) -> None:
    """Run the Python source `script` under Pyodide in Node.js, with `directory` as its working directory."""
    node = assets.find_program("node")
    with ScratchDirectory() as scratch:
        write_files(scratch.path, _read_pyodide_files() | {"script.py": script.encode()})
        if failure := assets.run_program([node, Path(__file__).with_name("run_script.mjs"), scratch.path], directory):
            raise SamescaleError(f"Pyodide failed under {node}. It needs a current release of Node.js.\n{failure}")


def write_files(directory: Path, files: Files) -> None:
    with translate_write_errors(directory):
        for name, content in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)


def _build_cached_archive(key: bytes, collect_files: Callable[[], Files]) -> bytes:
    """An entry starts with the digest of its archive, which detects corruption."""
    cache_name = f"archive-{hashlib.sha256(key).hexdigest()}"
    entry = assets.read_cache_entry(cache_name) or b""
    if hashlib.sha256(archive := entry[32:]).digest() != entry[:32]:
        archive = pack_archive(collect_files())
        assets.write_cache_entry(cache_name, hashlib.sha256(archive).digest() + archive)
    return archive


def _compile_sources(files: Files, optimize: int) -> Files:
    """Replace each Python file with bytecode. An `optimize` level of 2 omits docstrings and assertions.

    Pyodide compiles it, unless this Python has the same bytecode version: that is several times faster.
    """
    sources = {name: content for name, content in files.items() if name.endswith(".py")}
    log.log(NOTICE, "Compiling %d Python files for the browser. This happens once.", len(sources))
    with ScratchDirectory() as scratch:
        write_files(scratch.path, sources)
        script = _COMPILE_SCRIPT.format(optimize)
        if MAGIC_NUMBER != _PYODIDE_MAGIC_NUMBER:
            run_under_pyodide(script, scratch.path)
        elif failure := assets.run_program([sys.executable, "-I", "-c", script], scratch.path):
            raise SamescaleError(f"{sys.executable} could not compile the runtime.\n{failure}")
        bytecode = {f"{name}c": (scratch.path / f"{name}c").read_bytes() for name in sources}
    return {name: content for name, content in files.items() if name not in sources} | bytecode


def _read_pyodide_files() -> Files:
    files = unpack_archive(assets.read_asset(assets.PYODIDE))
    return {name.removeprefix("package/"): content for name, content in files.items()}


def _collect_pyodide_files() -> Files:
    pyodide_files = _read_pyodide_files()
    files = {name: pyodide_files[name] for name in _PYODIDE_FILE_NAMES}
    standard_library = zipfile.ZipFile(io.BytesIO(pyodide_files["python_stdlib.zip"]))
    return files | _extract_files(standard_library, _STANDARD_LIBRARY, _UNUSED_STANDARD_PATHS)


def _collect_wheel_files(wheels: Mapping[assets.Asset, zipfile.ZipFile]) -> Files:
    files: Files = {}
    for wheel in wheels.values():
        files |= _extract_files(wheel, SITE_PACKAGES, _UNUSED_WHEEL_PATHS)
    return files


def _extract_files(archive: zipfile.ZipFile, directory: str, unused_paths: re.Pattern[str]) -> Files:
    names = (name for name in archive.namelist() if not name.endswith("/") and not unused_paths.match(name))
    return {f"{directory}/{name}": archive.read(name) for name in names}


def _collect_own_files() -> Files:
    paths = {path.relative_to(_PACKAGE_DIRECTORY).as_posix(): path for path in _PACKAGE_DIRECTORY.rglob("*")}
    return {
        f"{SITE_PACKAGES}/samescale/{name}": paths[name].read_bytes() for name in filter(_OWN_PATHS.fullmatch, paths)
    }


def read_own_licence() -> str:
    return metadata.distribution("samescale").read_text("licenses/LICENSE") or "MIT License\n"


def _collect_licences(wheels: Mapping[assets.Asset, zipfile.ZipFile]) -> str:
    texts = {"samescale": read_own_licence()}
    texts[f"Pyodide {assets.PYODIDE.version}"] = Path(__file__).with_name("pyodide-licences.txt").read_text("utf-8")
    for asset, wheel in wheels.items():
        for name in wheel.namelist():
            if (path := name.partition(".dist-info/licenses/")[2]) and not name.endswith("/"):
                texts[f"{asset.name} {asset.version}: {path}"] = wheel.read(name).decode(errors="replace")
    return "\n\n".join(f"===== {title} =====\n\n{text.strip()}" for title, text in texts.items())
