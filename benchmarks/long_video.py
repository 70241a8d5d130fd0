"""The peak memory of `predict` on a six-minute and on a one-hour video. Linux only."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import av

from benchmarks.measure import command


def repeat_video(source: Path, target: Path, seconds: float) -> None:
    with av.open(str(source)) as short, av.open(str(target), "w") as long:
        stream = long.add_stream_from_template(short.streams.video[0])
        frames = [bytes(packet) for packet in short.demux(video=0) if packet.size]  # each is coded alone
        rate = short.streams.video[0].average_rate
        assert rate is not None
        for number in range(int(seconds * rate)):
            packet = av.Packet(frames[number % len(frames)])
            packet.stream, packet.time_base, packet.is_keyframe = stream, 1 / rate, True
            packet.pts = packet.dts = number
            long.mux(packet)


def peak_megabytes(line: str) -> float:
    # From /proc, because a child's `ru_maxrss` starts at its parent's.
    code = (
        "import sys; from project.cli import main; assert not main(); print(open('/proc/self/status').read())"
    )
    status = subprocess.check_output([sys.executable, "-c", code, *line.split()], text=True)
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        # Small frames make the fixed cost small, and so the comparison harder.
        command(
            f"fit --config video --data.image_size 32 --data.cache_dir {name} "
            f"--trainer.max_epochs 2 --run_dir {name}/run"
        )
        peaks = []
        for minutes in (6, 60):
            repeat_video(next(Path(name).glob("demo/*/*.mp4")), Path(name, "long.mp4"), 60 * minutes)
            peaks.append(
                peak_megabytes(
                    f"predict --ckpt_path {name}/run --input {name}/long.mp4 --output {name}/out.csv"
                )
            )
    print(f"6 minutes: {peaks[0]:.0f} MB; 1 hour: {peaks[1]:.0f} MB; ratio {peaks[1] / peaks[0]:.2f}")


if __name__ == "__main__":
    main()
