import os
import socket
from multiprocessing.resource_sharer import DupFd

from project.data.loader import make_loader


class Descriptors:
    """Hands over a file descriptor, as a worker does for each tensor."""

    def __getitem__(self, number):
        with open(os.devnull) as file:
            return DupFd(file.fileno())


def test_a_worker_is_quiet_when_its_parent_goes_in_the_middle_of_a_handover(capfd):
    loader = make_loader(Descriptors(), [0], workers=1, persistent=True)
    (offer,) = loader
    with socket.socket(socket.AF_UNIX) as killed_parent:
        killed_parent.connect(offer._id[0])
    os.close(offer.detach())  # the worker serves in turn, so it has met the hang-up by now
    assert capfd.readouterr().err == ""
