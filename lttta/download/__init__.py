"""`lttta download`: a benchmark from its official record, in the layout that runs expect."""

import argparse
import gzip
import hashlib
import shutil
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import httpx
import rich.progress
from filelock import FileLock, Timeout
from huggingface_hub.file_download import http_get

from lttta.errors import InputError, suggest

ZENODO = "https://zenodo.org/api/records"
EPFL = "https://datasets.epfl.ch/3dcc/imagenet_3dcc"
CHUNK = 1 << 20


@dataclass(frozen=True)
class Benchmark:
    """`archives` maps each archive to the entries that it must add to `folder`."""

    folder: str
    record: int | None
    archives: dict[str, list[str]]


IMAGENET_C = {
    "noise.tar": ["gaussian_noise", "shot_noise", "impulse_noise"],
    "blur.tar": ["defocus_blur", "glass_blur", "motion_blur", "zoom_blur"],
    "weather.tar": ["snow", "frost", "fog", "brightness"],
    "digital.tar": ["contrast", "elastic_transform", "pixelate", "jpeg_compression"],
}
CIFAR_C = [f"{name}.npy" for names in (*IMAGENET_C.values(), ["labels"]) for name in names]
IMAGENET_3DCC = (
    *("near_focus", "far_focus", "bit_error", "color_quant", "flash", "fog_3d"),
    *("h265_abr", "h265_crf", "iso_noise", "low_light", "xy_motion_blur", "z_motion_blur"),
)
BENCHMARKS = {
    "cifar10c": Benchmark("CIFAR-10-C", 2535967, {"CIFAR-10-C.tar": CIFAR_C}),
    "cifar100c": Benchmark("CIFAR-100-C", 3555552, {"CIFAR-100-C.tar": CIFAR_C}),
    "imagenetc": Benchmark("ImageNet-C", 2235448, IMAGENET_C),
    "imagenet3dcc": Benchmark(
        "ImageNet-3DCC", None, {f"{name}.tar.gz": [name] for name in IMAGENET_3DCC}
    ),
}


@dataclass(frozen=True)
class Remote:
    url: str
    size: int | None = None
    md5: str | None = None


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="lttta download",
        description="Fetch a benchmark from its official record. Run it again to resume.",
    )
    parser.add_argument("name", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument(
        "--root",
        type=Path,
        default=Path("data"),
        metavar="DIR",
        help="the folder that will hold CIFAR-10-C, ImageNet-C... (default: data)",
    )
    args = parser.parse_args(argv)
    if args.name not in BENCHMARKS:
        raise InputError(f"There is no benchmark {args.name!r}. {suggest(args.name, BENCHMARKS)}")
    benchmark, root = BENCHMARKS[args.name], args.root.expanduser()
    # As for --data.root, the benchmark's own folder will do.
    target = root if root.name == benchmark.folder else root / benchmark.folder
    try:
        download(benchmark, target)
    except Timeout as error:
        raise InputError(f"Another download is writing {target}. Wait for it to end.") from error
    except OSError as error:
        raise InputError(
            f"Cannot write {target}: {error}. Free some space, or choose another --root."
        ) from error
    print(f"{target} is ready. Use it with --data.root {root}")
    return 0


def download(benchmark: Benchmark, target: Path) -> None:
    missing = [name for name, entries in benchmark.archives.items() if _lacks(target, entries)]
    if not missing:
        return
    # Beside the target, so that moving into place is a rename and nothing half there is in it.
    home = target.resolve()
    work = home.with_name(f"{home.name}.partial")
    work.mkdir(parents=True, exist_ok=True)
    with FileLock(work / "lock", timeout=0):
        for name, remote in _locate(benchmark, missing).items():
            archive = work / name
            if not archive.exists():
                _fetch(remote, archive)
            _verify(remote, archive)
            _install(archive, benchmark.archives[name], home)
            archive.unlink()
    shutil.rmtree(work)


def _lacks(folder: Path, entries: list[str]) -> bool:
    return not all((folder / entry).exists() for entry in entries)


def _locate(benchmark: Benchmark, names: list[str]) -> dict[str, Remote]:
    """Each archive's address and, from Zenodo's own record, its size and checksum."""
    if benchmark.record is None:
        return {name: Remote(f"{EPFL}/{name}") for name in names}
    url = f"{ZENODO}/{benchmark.record}"
    try:
        record = httpx.get(url, follow_redirects=True, timeout=60).raise_for_status().json()
        files = {file["key"]: file for file in record["files"]}
        return {
            name: Remote(
                files[name]["links"]["self"],
                int(files[name]["size"]),
                files[name]["checksum"].removeprefix("md5:"),
            )
            for name in names
        }
    except (httpx.HTTPError, ValueError, KeyError, TypeError) as error:
        cause = f"it lists no {error}" if isinstance(error, KeyError) else _first_line(error)
        raise InputError(
            f"Cannot read the record at {url}: {cause}. Check the connection, and try again."
        ) from error


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def _fetch(remote: Remote, archive: Path) -> None:
    partial = archive.with_name(f"{archive.name}.part")
    with partial.open("ab") as file:
        if remote.size and file.tell() > remote.size:
            file.truncate(0)
            file.seek(0)
        # Room for the rest of the archive, and for its contents beside it.
        needed = 2 * (remote.size or 0) - file.tell()
        if needed > (free := shutil.disk_usage(archive.parent).free):
            raise InputError(
                f"{archive.name} needs {needed / 1e9:.1f} GB to unpack, and {archive.parent} has "
                f"{free / 1e9:.1f} GB free. Free some space, or choose another --root."
            )
        print(f"{'Resuming' if file.tell() else 'Downloading'} {remote.url}", flush=True)
        try:
            # This times out, and never appends an error page or a repeated start.
            http_get(
                remote.url,
                file,
                resume_size=file.tell(),
                expected_size=remote.size,
                headers={"Accept-Encoding": "identity"},
                displayed_filename=archive.name,
            )
        except (httpx.HTTPError, OSError) as error:
            raise InputError(
                f"Downloading {remote.url} failed: {_first_line(error)} "
                f"Run the command again to resume, or delete {partial} to start afresh."
            ) from error
    partial.replace(archive)


def _verify(remote: Remote, archive: Path) -> None:
    if remote.md5 is None:
        print(f"{archive.name} has no published checksum: only gzip's own will be checked.")
        return
    digest = hashlib.md5(usedforsecurity=False)
    with rich.progress.open(archive, "rb", description=f"Checking {archive.name}") as file:
        while chunk := file.read(CHUNK):
            digest.update(chunk)
    if digest.hexdigest() != remote.md5:
        archive.unlink()
        raise InputError(
            f"{archive.name} has the checksum {digest.hexdigest()}, not the record's {remote.md5}. "
            "It has been deleted: run the command again."
        )


def _install(archive: Path, entries: list[str], target: Path) -> None:
    staging = archive.with_name("unpacking")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        _unpack(archive, staging)
        # Some archives wrap their entries in a folder.
        top = next((at for at in (staging, *staging.glob("*")) if not _lacks(at, entries)), None)
        if top is None:
            raise InputError(
                f"{archive} does not hold {', '.join(entries)}. Unpack it into {target} by hand, "
                "or delete it and run the command again."
            )
        target.mkdir(exist_ok=True)
        present = [entry for entry in entries if (target / entry).exists()]
        if present:
            print(f"Keeping the {', '.join(present)} already in {target}, unchecked.")
        for entry in top.iterdir():
            if not (target / entry.name).exists():
                entry.rename(target / entry.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with (
            rich.progress.open(archive, "rb", description=f"Unpacking {archive.name}") as file,
            tarfile.open(fileobj=file) as tar,
        ):
            tar.extractall(folder, filter="data")
            # gzip compares its checksum only at the very end, which tarfile never reaches.
            while tar.fileobj.read(CHUNK):
                pass
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        archive.unlink()
        raise InputError(
            f"{archive.name} is damaged or unsafe ({_first_line(error).rstrip(':')}). "
            "It has been deleted: run the command again."
        ) from error
