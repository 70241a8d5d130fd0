from concurrent.futures import ThreadPoolExecutor

import pytest

from project import UserError
from project.core.errors import collecting, complain, mention, summarise, together


def test_a_cause_that_many_share_is_told_once_with_a_count_and_a_few_names():
    files = [f"my scans/take {n}.tif cannot be read: it has 13 bands." for n in range(60)]
    rows = [f"a.csv, row {n}: there is no file 'b {n}'." for n in range(2, 6)]
    few = [f"{n}.png is empty." for n in range(3)] + ["b.csv, row 2: there is no file 'c'."]
    assert summarise([*files, *rows, *few, *files]) == [
        f"{files[0]}\n  60 have this fault. The others are my scans/take 1.tif, my scans/take 2.tif, "
        "my scans/take 3.tif and 56 more.",
        f"{rows[0]}\n  4 have this fault. The others are row 3, row 4, row 5.",
        *few,
    ]


def read_badly():
    with together():
        for number in range(9):
            mention(f"{number}.png is empty."), complain(f"{number}.tif has 13 bands.")
        raise UserError("There is nothing to learn from.")


def test_together_the_first_cause_stops_the_work_and_a_collector_hears_all(caplog):
    with pytest.raises(UserError, match=r"^0\.tif has 13 bands\.\s+9 have this fault"):
        read_badly()
    assert [message.count("9 have this fault") for message in caplog.messages] == [1]
    with collecting() as problems:
        read_badly()
    assert [problem[:8] for problem in problems] == ["0.tif ha", "There is"]


def test_alone_only_a_new_cause_is_mentioned(caplog):
    mention("b.png is empty.", ["a.png is empty."]), mention("c.png is damaged.", ["a.png is empty."])
    assert caplog.messages == ["c.png is damaged."]


def test_one_thread_does_not_collect_the_complaints_of_another():
    with collecting() as problems, ThreadPoolExecutor() as pool:
        assert isinstance(pool.submit(complain, "a.png is empty.").exception(), UserError)
    assert not problems
