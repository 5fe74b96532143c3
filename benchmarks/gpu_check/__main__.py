"""Verify and time the CUDA backend on this machine's GPU, without network access or installs."""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.gpu_check.parts import DEVICE_PART, Part, Stage, create_stages
from benchmarks.gpu_check.runner import ROOT, PartResult, Runner, open_runner

_REHEARSAL_NOTICE = (
    "REHEARSAL under the CPU emulator, at a tiny scale: no figure here is a measurement."
)
_REHEARSAL_SCALE = 1e-4
_MAX_OUTPUT_LINES = 200  # of each part's output


def main(args: list[str] | None = None) -> int:
    """Return 1 unless every part passed."""
    options = _parse_arguments(args)
    scale = options.scale or (_REHEARSAL_SCALE if options.rehearse else 1.0)
    stages = _select_stages(create_stages(scale, options.rehearse), options.parts)
    default_name = "gpu-rehearsal.md" if options.rehearse else "gpu-check.md"
    output_path = options.out or ROOT / "build" / default_name
    output_path.parent.mkdir(parents=True, exist_ok=True)
    heading, results = _format_heading(options.commit or _get_commit(), scale), []
    with open_runner(options.rehearse) as runner:
        for result in run_stages(runner, stages, 60 * options.minutes):
            results.append(result)
            print(f"{result.name}: {result.status} ({result.seconds:.0f} s)", flush=True)
            report = _format_report(heading, results, options.rehearse)
            output_path.write_text(report, encoding="utf-8")
    print(f"Wrote {output_path}")
    return int(not all(result.has_passed for result in results))


def run_stages(runner: Runner, stages: list[Stage], seconds: float) -> Iterator[PartResult]:
    """Run each stage's parts concurrently. Later stages share the `seconds` that remain."""
    yield (device_result := runner.run(DEVICE_PART, min(seconds, 60)))
    if not device_result.has_passed:
        return
    seconds -= device_result.seconds
    for index, stage in enumerate(stages):
        timeout = seconds * stage.time_weight / sum(later.time_weight for later in stages[index:])
        with ThreadPoolExecutor(len(stage.parts)) as pool:
            futures = [pool.submit(runner.run, part, timeout) for part in stage.parts]
            try:
                yield from (future.result() for future in futures)
            finally:
                runner.stop()  # on Ctrl-C, the pool would wait for them
        seconds -= max(future.result().seconds for future in futures)


def _parse_arguments(args: list[str] | None) -> argparse.Namespace:
    names = [part.name for stage in create_stages(1, False) for part in stage.parts]
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    add_argument = parser.add_argument
    add_argument("parts", nargs="*", help=f"any of {', '.join(names)}; by default, all")
    add_argument("--minutes", type=float, default=9.5, help="the time limit, which the parts share")
    add_argument("--scale", type=float, help="multiply the row counts by this")
    add_argument("--out", type=Path, help="the results file; by default, build/gpu-check.md")
    add_argument("--commit", help="the commit to record, if this is not a Git checkout")
    add_argument("--rehearse", action="store_true", help="test this script on the CPU emulator")
    options = parser.parse_args(args)
    if unknown := set(options.parts) - set(names):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(names)}")
    return options


def _select_stages(all_stages: list[Stage], names: list[str]) -> list[Stage]:
    def select_parts(stage: Stage) -> list[Part]:
        return [part for part in stage.parts if part.name in names or not names]

    return [stage._replace(parts=parts) for stage in all_stages if (parts := select_parts(stage))]


def _get_commit() -> str:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        return subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.PIPE).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def _format_heading(commit: str, scale: float) -> str:
    scaled = f" Row counts are scaled by {scale:g}." * (scale != 1)
    return f"Commit {commit}, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC.{scaled}"


def _format_report(heading: str, results: list[PartResult], is_rehearsal: bool) -> str:
    label = f"**{_REHEARSAL_NOTICE}**\n\n" * is_rehearsal
    rows = "".join(
        f"| {result.name} | {result.status} | {result.seconds:.0f} s |\n" for result in results
    )
    sections = [
        f"# GPU check\n\n{label}{heading}\n\n| Part | Result | Duration |\n|---|---|--:|\n{rows}"
    ]
    sections += [
        f"## {result.name}: {result.status}\n\n{label}"
        f"```text\n{_truncate_output(result.output)}\n```\n"
        for result in results
    ]
    return "\n".join(sections)


def _truncate_output(output: str) -> str:
    """Keep the start and the end, which contain the first error and the summary."""
    lines, half = output.strip("\n").splitlines(), _MAX_OUTPUT_LINES // 2
    if len(lines) > _MAX_OUTPUT_LINES:
        lines[half:-half] = [f"[{len(lines) - _MAX_OUTPUT_LINES} lines omitted]"]
    return "\n".join(lines)


if __name__ == "__main__":
    sys.exit(main())
