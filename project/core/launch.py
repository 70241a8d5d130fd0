"""What a launcher has told this process through its environment."""

import os


def is_first_process() -> bool:
    names = ["RANK"] if "RANK" in os.environ else ["LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"]
    return all(os.environ.get(name, "0") == "0" for name in names)


def started_by_lightning() -> bool:
    """Whether the first process started this one. It is then killed if this one exits with an error."""
    return os.environ.get("LOCAL_RANK", "0") != "0" and "RANK" not in os.environ


def torchrun_shape() -> dict[str, int]:
    """The trainer's `devices` and `num_nodes` under torchrun, which need not be typed twice."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return {}
    devices = int(os.environ["LOCAL_WORLD_SIZE"])
    return {"devices": devices, "num_nodes": int(os.environ["WORLD_SIZE"]) // devices}
