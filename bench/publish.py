"""Reruns the comparison, and writes its tables, its losses and its chart into the manual.

Each section of docs/benchmarks.md between `<!-- begin NAME -->` and `<!-- end -->` is the output
of one benchmark. The list of losses, the chart and the README's ratios are then drawn from the
page, so sections from different machines can stand side by side.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import re
import sys
import traceback
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from statistics import geometric_mean

import torch

import chart

ROOT = Path(__file__).resolve().parents[1]
PAGE, README, CHART = ROOT / "docs/benchmarks.md", ROOT / "README.md", ROOT / "docs/speed.svg"
DATA = Path(os.environ.get("HOPKIT_SHARED", ROOT.parent / "shared")) / "data"
CARD = "H100"  # of the main section, whose recorded peers are from that model too
REAL = ("pubmed", "facebook_pages", "github", "squirrel", "gowalla", "mesh_4elt")

_FEW = ("--sums-only", "--types", "f32", "--widths")
_THREADS = ("--device", "cpu", "--threads")
_CPU_SUMS = ("spmm", "--widths", "16", "64", "128", "256", *_THREADS)
GPU_SECTIONS = {
    CARD: ("spmm",),
    "smaller graphs": ("spmm", "--scale", "0.3", "--seed", "1", *_FEW, "16", "128"),
    "larger graphs": ("spmm", "--scale", "2", "--seed", "2", *_FEW, "128"),
    "uniform graph": ("spmm", "--graphs", "uniform", "--widths", "16", "47", "128"),
    "real graphs": (
        "spmm",
        "--graphs",
        *(f"{DATA / name}.npz" for name in REAL),
        *_FEW,
        "16",
        "128",
    ),
    "attention": ("attention",),
    "step": ("step",),
    "growth": ("scaling",),
}
SECTIONS = GPU_SECTIONS | {
    "16 threads": (*_CPU_SUMS, "16"),
    "2 threads": (*_CPU_SUMS, "2"),
    "attention, 2 threads": ("attention", *_THREADS, "2"),
    "growth, 2 threads": ("scaling", *_THREADS, "2"),
}

# A label, and the section, the title's start and the column of the speed-ups that it sums up.
HEADLINES = (
    ("Weighted sum, H100, over cuSPARSE", "H100", "Weighted sum", "speed-up"),
    ("The same, with only a quick plan", "H100", "Weighted sum", "speed-up, quick plan"),
    ("Max with winners, H100, over DGL or torch", "H100", "Max", "speed-up"),
    ("8 heads of 16, H100, over DGL or cuSPARSE", "H100", "Sum of", "speed-up"),
    (
        "GAT layer with gradients, H100, over PyG",
        "attention",
        "The same layer",
        "speed-up, thorough",
    ),
    ("Weighted sum, 16 CPU threads, over MKL", "16 threads", "Weighted sum", "speed-up"),
    ("Weighted sum, 2 CPU threads, over MKL", "2 threads", "Weighted sum", "speed-up"),
)

Cells = dict[str, str]


def section_pattern(name: str) -> re.Pattern[str]:
    return re.compile(rf"(<!-- begin {re.escape(name)} -->\n).*?<!-- end -->", re.S)


def write_section(page: Path, name: str, text: str) -> None:
    changed, count = section_pattern(name).subn(
        lambda found: f"{found[1]}\n{text.strip()}\n\n<!-- end -->", page.read_text()
    )
    if count != 1:
        raise SystemExit(f"{page} must have one section called {name!r}")
    page.write_text(changed)


def read_tables(name: str) -> dict[str, list[Cells]]:
    """The rows of each table of a section by its title, without their summaries."""
    section = "".join(found[0] for found in section_pattern(name).finditer(PAGE.read_text()))
    tables = {}
    for title, text in re.findall(r"^(.*):\n\n((?:\|.*\n)+)", section, re.M):
        header, _, *rows = (
            [cell.strip() for cell in line[1:-1].split("|")] for line in text.splitlines()
        )
        tables[title] = [dict(zip(header, row, strict=True)) for row in rows if "**" not in row[0]]
    return tables


def output_of(script: str, *arguments: str) -> str:
    sys.argv = [f"{script}.py", *arguments]
    with redirect_stdout(io.StringIO()) as output:
        importlib.import_module(script).main()
    torch.cuda.empty_cache()
    return output.getvalue()


def list_losses() -> str:
    losses = defaultdict(list)
    for name in SECTIONS:
        for title, rows in read_tables(name).items():
            for row in rows:
                case = " ".join(row[key] for key in ("graph", "type", "width") if key in row)
                for column, cell in row.items():
                    if column.startswith("speed-up") and float(cell) < 1:
                        losses[f"**{name}**, {title[0].lower()}{title[1:]}, {column}"].append(
                            f"{case} ({cell})"
                        )
    lines = [f"- {where}: {', '.join(cases)}." for where, cases in losses.items()]
    return "\n".join(lines) or "None."


def headline_series() -> dict[str, list[float]]:
    series = {}
    for label, name, start, column in HEADLINES:
        (rows,) = (rows for title, rows in read_tables(name).items() if title.startswith(start))
        series[label] = [float(row[column]) for row in rows]
    return series


def summarise() -> None:
    write_section(PAGE, "losses", list_losses())
    series = headline_series()
    CHART.write_text(chart.speed_ups(series))
    lines = ["| Speed-up | Geometric mean | Least | Most | Cases |", "|---|---|---|---|---|"]
    for label, ratios in series.items():
        extremes = f"{min(ratios):.2f} | {max(ratios):.3g}"
        lines.append(
            f"| {label} | **{geometric_mean(ratios):.1f}x** | {extremes} | {len(ratios)} |"
        )
    write_section(README, "headlines", "\n".join(lines))


def can_run(name: str) -> bool:
    if name not in GPU_SECTIONS:
        return int(SECTIONS[name][-1]) <= len(os.sched_getaffinity(0))
    if not torch.cuda.is_available():
        return False
    if name in (CARD, "attention"):  # the headlines name the card
        return CARD in torch.cuda.get_device_name()
    return name != "real graphs" or DATA.is_dir()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    runnable = [name for name in SECTIONS if can_run(name)]
    parser.add_argument(
        "--sections",
        nargs="*",
        choices=runnable,
        default=runnable,
        help="all that this machine can run",
    )
    failed = []
    for name in parser.parse_args().sections:
        print(f"measuring: {name}", flush=True)
        try:
            write_section(PAGE, name, output_of(*SECTIONS[name]))
        except (Exception, SystemExit):
            traceback.print_exc()
            failed.append(name)
    summarise()
    if failed:
        raise SystemExit(f"these sections failed, and keep their old figures: {', '.join(failed)}")


if __name__ == "__main__":
    main()
