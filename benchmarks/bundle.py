"""A bundle's first answer beside that of `predict`, and its server under load. It needs Linux.

python -m benchmarks.bundle RUN BUNDLE [PYTHON]

The bundle is the run's, and gives one class for an image. PYTHON is one that has the bundle's requirements.
"""

import csv
import http.client
import io
import json
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from benchmarks.measure import HEADER, Row, listing, medians, real_data, timed
from project.core import PACKAGE

REQUESTS, CLIENTS, ROUNDS = 2000, 16, 4
Case = tuple[
    bytes, int, dict[str, str] | None
]  # a body, its status, and the row that predict.py wrote for it
run = partial(subprocess.run, check=True, capture_output=True)


def first_answer(checkpoint: str, bundle: Path, python: str, photo: Path, scratch: Path) -> Row:
    lines = {
        "predict": [sys.executable, "-m", PACKAGE, "predict", "--ckpt_path", checkpoint, "--input"],
        "bundle": [python, bundle / "predict.py"],
    }
    ending = [photo, "--output", scratch / "one.csv"]
    times = medians({name: timed(partial(run, line + ending)) for name, line in lines.items()}, rounds=3)
    return Row("A bundle's first answer", listing(times, "s", 2), times["predict"] / times["bundle"], 5)


def cases(bundle: Path, python: str, photos: list[Path], scratch: Path) -> list[Case]:
    run([python, bundle / "predict.py", *photos, "--output", scratch / "all.csv"])
    with (scratch / "all.csv").open() as file:
        good: list[Case] = [(Path(row["path"]).read_bytes(), 200, row) for row in csv.DictReader(file)]
    Image.new("1", (12_000, 12_000)).save(huge := io.BytesIO(), "PNG")
    bad = [(b"", 400), (b"no image", 415), (good[0][0][:3000], 422), (huge.getvalue(), 413)] * 2
    return [*good, *((body, status, None) for body, status in [*bad, (bytes(33_000_000), 413)])]


def ask(port: int, case: Case) -> tuple[int, bool]:
    """The answer's status, and whether the answer is right."""
    body, status, row = case
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as client:
        client.request("POST", "/predict", body)
        said = json.load(reply := client.getresponse())
    if not row:
        return reply.status, reply.status == status and bool(said["detail"])
    return reply.status, said == {"label": row["label"], "confidence": float(row["confidence"])}


def load(bundle: Path, python: str, mix: list[Case], scratch: Path) -> Row:
    log, answers, megabytes = scratch / "server.log", [], []
    with log.open("w") as file:
        server = subprocess.Popen([python, bundle / "serve.py", "--port", "0"], stdout=file, stderr=file)
    try:
        while not (address := re.search(r"127\.0\.0\.1:(\d+)", log.read_text())):
            if server.poll() is not None:
                raise SystemExit(log.read_text())
            time.sleep(0.1)
        started, each = time.perf_counter(), REQUESTS // ROUNDS
        with ThreadPoolExecutor(CLIENTS) as clients:
            for first in range(0, REQUESTS, each):
                own = [mix[7 * number % len(mix)] for number in range(first, first + each)]
                answers += clients.map(partial(ask, int(address[1])), own)
                pages = Path(f"/proc/{server.pid}/status").read_text().partition("VmRSS:")[2]
                megabytes.append(int(pages.split()[0]) / 1024)
        rate = REQUESTS / (time.perf_counter() - started)
    finally:
        server.terminate()
        server.wait()
    if wrong := Counter(status for status, is_right in answers if not is_right):
        raise SystemExit(f"Wrong answers, by their status: {dict(wrong)}")
    bad = sum(status != 200 for status, _ in answers)
    sizes = ", ".join(f"{size:.0f}" for size in megabytes)
    measured = f"all right, {bad} of them refusals, {rate:.0f} a second; after each quarter {sizes} MB"
    work = f"The server's memory over {REQUESTS:,} requests from {CLIENTS} clients"
    return Row(work, measured, megabytes[-1] / megabytes[0], 1.1, at_most=True)


def main(checkpoint: str, bundle: str, python: str = sys.executable) -> None:
    photos = sorted(real_data().glob("flowers/*/*.jpg"))[::20]
    print(HEADER)
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        print(first_answer(checkpoint, Path(bundle), python, photos[0], scratch), flush=True)
        print(load(Path(bundle), python, cases(Path(bundle), python, photos, scratch), scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
