"""Builds the guest's boot CD from Debian's kernel and BusyBox, which are unpacked but never installed."""

import hashlib
import re
import shutil
import stat
import tempfile
from pathlib import Path

from .errors import EmulatorError
from .host import call

GUEST_HOME = "/.emulator"
INSTRUCTIONS_PER_GUEST_SECOND = 200_000_000

_AGENT_SOURCE = Path(__file__).with_name("agent.c")
_BOOT_LOADER = ("/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32")
_KERNEL_OPTIONS = (
    f"rdinit={GUEST_HOME}/agent console=ttyS0,115200 quiet",
    # With SMAP, Bochs walks the page tables for every word of a signal frame. Its CPU starts with fast strings
    # off, and with FSRM the kernel's memmove then hangs.
    "clearcpuid=smap,fsrm",
    # CPUID claims 3.5 GHz, whatever the rate of the emulated clock.
    f"tsc_early_khz={INSTRUCTIONS_PER_GUEST_SECOND // 1000}",
    "mitigations=off nopti nokaslr nosmp audit=0 nowatchdog tsc=reliable no_timer_check",
    "init_on_alloc=0 randomize_kstack_offset=0 cryptomgr.notests lsm=capability",
)
# Copied files are dated 1970, so a later date marks one that the program wrote.
_TIDY_SCRIPT = f"""\
find / -xdev -path {GUEST_HOME} -prune -o ! -type d ! -type l -mtime -3650 -exec rm -f {{}} + \\
    -o -print0 > {GUEST_HOME}/listing
"""


def recipe_digest() -> str:
    """Identify the sources of the boot CD, so that a change to them replaces it."""
    return hashlib.sha256(_AGENT_SOURCE.read_bytes() + Path(__file__).read_bytes()).hexdigest()[:16]


def boot_cd(cache: Path) -> Path:
    """Return the boot CD, building it if the cache holds no current one."""
    image = cache / f"boot-{recipe_digest()}.iso"
    if image.exists():
        return image
    kernel, busybox = _guest_software(cache)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        agent, tree, built = (Path(scratch, name) for name in ("agent", "tree", "boot.iso"))
        call("gcc", "-O2", "-static", "-s", _AGENT_SOURCE, "-o", agent)
        tree.mkdir()
        for file in _BOOT_LOADER:
            shutil.copy(file, tree)
        shutil.copy(kernel, tree / "kernel")
        (tree / "initrd").write_bytes(_initramfs(agent, busybox))
        (tree / "isolinux.cfg").write_text(f"DEFAULT /kernel initrd=/initrd {' '.join(_KERNEL_OPTIONS)}\n")
        bootable = ("-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table")
        call("xorriso", "-as", "mkisofs", *bootable, "-o", built, tree)
        for outdated in cache.glob("boot-*.iso"):
            outdated.unlink()
        built.rename(image)
    return image


def _guest_software(cache: Path) -> tuple[Path, Path]:
    kernel, busybox = cache / "vmlinuz", cache / "busybox"
    if kernel.exists() and busybox.exists():
        return kernel, busybox
    current = re.search(r"linux-image-\d\S+", call("apt-cache", "depends", "linux-image-cloud-amd64"))
    if not current:
        raise EmulatorError("apt knows no linux-image-cloud-amd64; run apt-get update")
    with tempfile.TemporaryDirectory(dir=cache) as name:
        scratch = Path(name)
        call("apt-get", "download", current[0], "busybox-static", cwd=scratch)
        for package in list(scratch.glob("*.deb")):
            call("dpkg-deb", "--extract", package, scratch / "root")
        next(scratch.glob("root/boot/vmlinuz-*")).rename(kernel)
        next(scratch.glob("root/**/bin/busybox")).rename(busybox)
    return kernel, busybox


def _initramfs(agent: Path, busybox: Path) -> bytes:
    folder, program = stat.S_IFDIR | 0o755, stat.S_IFREG | 0o755
    entries = [(path, folder, b"") for path in ("/proc", "/sys", "/tmp", GUEST_HOME, f"{GUEST_HOME}/bin")]
    entries += [
        (f"{GUEST_HOME}/agent", program, agent.read_bytes()),
        (f"{GUEST_HOME}/busybox", program, busybox.read_bytes()),
        (f"{GUEST_HOME}/tidy", program, _TIDY_SCRIPT.encode()),
    ]
    entries += [(f"{GUEST_HOME}/bin/{name}", stat.S_IFLNK, b"../busybox") for name in ("sh", "find", "rm", "tar")]
    entries += [("TRAILER!!!", 0, b"")]
    return b"".join(_cpio_entry(*entry) for entry in entries)


def _cpio_entry(path: str, mode: int, data: bytes) -> bytes:
    name = path.lstrip("/").encode() + b"\0"
    fields = (0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name), 0)
    head = b"070701" + b"".join(b"%08x" % field for field in fields) + name
    return head + bytes(-len(head) % 4) + data + bytes(-len(data) % 4)
