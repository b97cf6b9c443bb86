"""Small readers of /sys and /proc. What cannot be read is None."""

from pathlib import Path

SYS = Path("/sys")


def read(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None


def read_int(path: Path, base: int = 10) -> int | None:
    try:
        return int(read(path) or "", base)
    except ValueError:
        return None


def entries(folder: Path, pattern: str = "*") -> list[Path]:
    """In natural order, so that mlx5_10 follows mlx5_9."""
    try:
        return sorted(folder.glob(pattern), key=lambda path: (len(str(path)), str(path)))
    except OSError:
        return []
