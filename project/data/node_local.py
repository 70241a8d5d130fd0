import pytorch_lightning as pl

from project.data.sampler import Shard, Sharding


class NodeLocal(Sharding):
    """Each machine has files of its own under `data.root`, and divides them among its processes.

    Every machine needs the same classes. One with fewer samples repeats some in training, to stay in step.
    """

    same_files_everywhere = False

    def shard(self, trainer: pl.Trainer) -> Shard:
        return Shard(trainer.local_rank, trainer.num_devices, trainer.node_rank)
