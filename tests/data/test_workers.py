import os
import signal
import socket
from multiprocessing.resource_sharer import DupFd

from torch.utils.data._utils import signal_handling

from project.core import signals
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


class BlockedSignals:
    def __getitem__(self, number):
        return signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_a_worker_outlives_a_signal_that_comes_before_it_is_ready(monkeypatch):
    def set_handlers_and_be_signalled():
        set_handlers()
        os.kill(os.getpid(), signal.SIGTERM)

    set_handlers = signal_handling._set_worker_signal_handlers  # torch's, which end the worker
    monkeypatch.setattr(signal_handling, "_set_worker_signal_handlers", set_handlers_and_be_signalled)
    with signals.deferred():
        assert list(make_loader(BlockedSignals(), [0], workers=1)) == [set()]
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
