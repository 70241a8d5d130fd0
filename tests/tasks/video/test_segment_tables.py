from pathlib import Path

import pytest

from project import UserError
from project.data import VideoData
from project.spec import InputSpec
from project.tasks.video.segments import SegmentTable
from tests import make
from tests.data.listed import labels, touch, write

HALVES = [(0, 1, "hop"), (1, 2, "spin")]


@pytest.fixture(autouse=True)
def video(in_own_folder):
    make.video("videos/a.mp4", make.numbered_frames(20))


def table(header, first, second):
    return write("list.csv", header, f"a,{first},hop", f"a,{second},spin")


def spans(**settings):
    (found,) = VideoData(**settings).read(Path("list.csv")).columns["spans"]
    return [(round(start, 6), round(end, 6), label) for start, end, label in found]


@pytest.mark.parametrize(
    "lines",
    [
        ("video_id,start_timestamp,stop_timestamp,verb", "00:00:00.00,00:00:01.00", "0:01,0:02"),
        ("video,start_frame,stop_frame,time_start,time_end,label", "0,60,0,1", "60,120,1,2"),
        ("video,start_frame,end_frame,label", "0,10", "10,20"),
        ("video,Start (frames),End (frames),label", "0,9", "10,19"),
        ("video,first_frame,last_frame,label", "1,10", "11,20"),
    ],
    ids=lambda lines: lines[0],
)
def test_other_headings_and_frame_numbers(lines):
    table(*lines)
    assert spans() == HALVES


def test_frame_numbers_follow_a_variable_rate():
    make.video("videos/a.mp4", make.numbered_frames(5), stamps=[0, 100, 1000, 2000, 2100])
    table("video,start_frame,end_frame,label", "0,2", "2,3")
    assert spans() == HALVES


def test_frame_numbers_of_a_folder_need_its_rate():
    touch("a/1.jpg")
    path = table("video,start_frame,end_frame,label", "0,5", "5,10")
    with pytest.raises(UserError, match=r"data\.frame_rate"):
        SegmentTable().read(path)
    assert spans(frame_rate=5) == HALVES


@pytest.mark.parametrize("mark", ",.")
def test_a_mark_in_a_frame_number_sets_off_thousands(mark):
    touch("a/1.jpg")
    table("video,start_frame,end_frame,label", f'0,"1{mark}000"', f'"1{mark}000","2{mark}000"')
    assert spans(frame_rate=1000) == HALVES
    table("video,start_frame,end_frame,label", "0.000,5.000", "5.000,10.000")
    assert spans(frame_rate=5) == HALVES


def test_a_point_among_decimal_commas_is_refused():
    table("video,start,end,label", '0,"980,5"', '"980,5",1.200')
    with pytest.raises(UserError, match=r"the point in 1\.200 could be"):
        spans()


def test_files_whose_names_hold_their_times_are_whole_clips():
    touch("cut/x-1_000010_000012.mp4", "cut/y_000000_000002.mp4")
    write("list.csv", "label,youtube_id,time_start,time_end", "hop,x-1,10,12", "spin,y,0,2.0")
    index = VideoData().read(Path("list.csv"))
    assert labels(index) == {"cut/x-1_000010_000012.mp4": "hop", "cut/y_000000_000002.mp4": "spin"}
    assert not index.columns
    write("list.csv", "label,youtube_id,time_start,time_end", "hop,x-1,1,2")
    assert spans() == [(1, 2, "hop")]


@pytest.mark.parametrize("kind", ["class", "tags"])
@pytest.mark.parametrize(
    ("name", "lines", "fault"),
    [
        ("list.csv", ["id,actions", "a,hop 0.00 1.00;spin 1.10 2.10"], "labels with times"),
        ("list.csv", ["id;actions", "a;hop 0:05 0:07"], "labels with times"),
        ("list.csv", ["Time,File,Label,Status", "0,a,hop,START", "1,a,hop,STOP"], "each start and each stop"),
        ("all.json", ['{"database": {"a": {"annotations": []}}}'], "nested JSON"),
    ],
)
def test_other_ways_of_writing_times_are_refused_with_the_columns_to_write(name, lines, fault, kind):
    with pytest.raises(UserError, match=f"{fault}.*path,start,end,label"):
        VideoData(label_kind=kind).read(write(name, *lines))


@pytest.mark.parametrize("label", ["start", "0.0 1.0", "3 17", "0.5-1.0"])
def test_labels_that_only_resemble_times_or_events_are_read(label):
    touch("b.mp4"), write("list.csv", "time_of_day,path,label", f"9,videos/a.mp4,{label}", "9,b.mp4,stop")
    assert label in VideoData().read(Path("list.csv")).classes


def test_a_start_without_an_end_makes_no_timeline(caplog):
    assert not SegmentTable().recognises(write("list.csv", "video,start_timestamp,label"))
    assert "'start_timestamp' is ignored" in caplog.text
    table("video,start,duration,label", "0,1", "1,1")
    with pytest.raises(UserError, match="with the columns path, start, end, label"):
        spans()


def test_both_times_have_one_unit():
    table("video,start_frame,end,label", "0,1", "10,2")
    with pytest.raises(UserError, match="the same unit"):
        spans()


def test_settings_name_the_columns_and_the_folder():
    touch("small/a.mp4"), table("take,start,end,noun,verb", "0,1,x", "1,2,y")
    assert spans(path_column="take", label_columns="verb", file_root="videos") == HALVES


def train_rows():
    return make.served(VideoData(root="list.csv", val_fraction=0), InputSpec((8, 8), fps=5)).train_rows()


def test_segments_beyond_the_end_are_refused_before_training():
    table("video,start,end,label", "0,10", "10,20")
    with pytest.raises(UserError, match=r"2 of 2 segments lie mostly beyond.*start_frame.*remove both"):
        train_rows()
    table("video,start_frame,end_frame,label", "0,10", "10,20")
    assert len(train_rows()) == 1
    make.video("videos/b.mp4", make.numbered_frames(2)), write("list.csv", "video,label", "a,hop", "b,spin")
    assert len(train_rows()) == 2


def test_late_ends_alone_are_not_refused():
    table("video,start,end,label", "0,9999", "1,9999")
    assert len(train_rows()) == 1
