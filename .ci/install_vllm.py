"""Put vLLM's Python into a folder of its own, for the tests of the plugin on a machine with no GPU.

    python .ci/install_vllm.py FOLDER

Its compiled kernels are left out, as are the dependencies that its layers do not import.
"""

import subprocess
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

VLLM = "vllm==0.26.0"
# What vLLM imports, beyond the packages that the other tests install.
DEPENDENCIES = [
    "blake3==1.0.12",
    "cbor2==6.3.0",
    "compressed-tensors==0.17.0",
    "distro==1.9.0",
    "einops==0.8.2",
    "httpcore==1.0.9",
    "httpx==0.29.0",
    "jiter==0.21.0",
    "loguru==0.8.0",
    "msgspec==0.23.0",
    "openai==2.54.0",
    "openai-harmony==0.0.8",
    "partial-json-parser==0.2.1.1.post7",
    "prometheus-client==0.27.0",
    "py-cpuinfo==9.0.0",
    "pybase64==1.6.0",
    "pyzmq==27.3.0",
    "uvloop==0.24.0",
]
KEPT = (".py", ".json", "/METADATA", "/entry_points.txt")


def pip(command: str, *arguments: str | Path) -> None:
    options = ["--quiet", "--no-deps", "--only-binary=:all:"]
    subprocess.run([sys.executable, "-m", "pip", command, *options, *arguments], check=True)


def main(folder: Path) -> None:
    pip("install", "--no-compile", "--upgrade", "--target", folder, *DEPENDENCIES)
    with TemporaryDirectory() as downloads:
        pip("download", "--dest", downloads, VLLM)
        with zipfile.ZipFile(next(Path(downloads).glob("*.whl"))) as wheel:
            wheel.extractall(folder, [name for name in wheel.namelist() if name.endswith(KEPT)])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
