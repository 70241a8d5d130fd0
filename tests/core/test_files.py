import os
import tracemalloc
from pathlib import Path

import pytest

from project import UserError
from project.core.files import expand, read_text


def test_reading_reserves_no_more_than_there_is():
    Path("small.csv").write_text("é,b\n", encoding="utf-8")
    tracemalloc.start()
    try:
        assert read_text(Path("small.csv"), 1 << 28) == "é,b\n"
        assert tracemalloc.get_traced_memory()[1] < 1 << 22
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe_is_not_read_as_empty():
    os.mkfifo("pipe")
    with pytest.raises(UserError, match="is a pipe"):
        read_text(Path("pipe"), 100)


def test_a_url_is_known_also_once_it_is_a_path():
    with pytest.raises(UserError, match="is a URL"):
        expand(Path("gs://bucket/run"))
    assert expand("C:/runs") == Path("C:/runs")
