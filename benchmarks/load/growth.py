"""Each family's time and memory at the usual 2,000 + 2,000 records, and at ten times as many."""

import tempfile
from pathlib import Path

import seepage
from benchmarks.common import peak_memory, seconds
from benchmarks.families import FAMILIES, registered, write_inputs

SIZES = (4000, 40_000)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, seepage.embedded() as client:
        folders = [write_inputs(Path(scratch, str(size)), size) for size in SIZES]
        for family, (attacks, job) in FAMILIES.items():
            chosen, found = [{"name": name} for name in attacks.split()], []
            for folder in folders:
                request = seepage.JobRequest(**registered(client, folder, job), attacks=chosen, max_records=SIZES[1])
                with peak_memory() as peak:
                    found.append((seconds(lambda request=request: _whole(client, request)), peak[0]))
            (small, light), (large, heavy) = found
            print(
                f"{family}: {small:.1f} s to {large:.1f} s, x {large / small:.1f}; "
                f"{light:.0f} MB to {heavy:.0f} MB, x {heavy / light:.1f}",
                flush=True,
            )


def _whole(client: seepage.Client, request: seepage.JobRequest) -> None:
    report = client.run(request)
    if missing := {attack.name for attack in request.attacks} - report.results.keys():
        raise RuntimeError([omission.reason for omission in report.not_tested if omission.name in missing])


if __name__ == "__main__":
    main()
