"""Results are written whole or not at all, never through a link, and with no credential."""

import errno

import pytest

from minidreamer import UserError
from minidreamer.common import credentials, files


def fill(partial):
    (partial / "a.txt" if partial.is_dir() else partial).write_text("new")


@pytest.mark.parametrize("writer", [files.new_file, files.new_folder, files.report_folder])
def test_a_failed_write_leaves_nothing_and_can_be_tried_again(writer, tmp_path):
    out = tmp_path / "deep" / "out"
    with pytest.raises(UserError, match="No space"), writer(out) as partial:
        fill(partial)
        raise OSError(errno.ENOSPC, "No space left on device")
    assert not any(tmp_path.iterdir())
    with writer(out) as partial:
        fill(partial)
    assert [each.name for each in out.parent.iterdir()] == ["out"]
    assert (out / "a.txt" if out.is_dir() else out).read_text() == "new"


@pytest.mark.parametrize("writer", [files.new_file, files.new_folder, files.report_folder])
@pytest.mark.parametrize("dangling", [False, True])
def test_a_link_is_no_place_for_a_result(writer, dangling, tmp_path):
    if not dangling:
        (tmp_path / "other").mkdir()
    (tmp_path / "out").symlink_to(tmp_path / "other")
    with pytest.raises(UserError, match=r"link|exists"), writer(tmp_path / "out") as partial:
        fill(partial)


def test_links_within_a_report_are_replaced_and_not_followed(tmp_path):
    (thesis := tmp_path / "thesis.txt").write_text("years of work")
    (out := tmp_path / "diagnosis").mkdir()
    for name in (".written", "a.txt"):
        (out / name).symlink_to(thesis)
    with files.report_folder(out) as partial:
        fill(partial)
    assert thesis.read_text() == "years of work"
    assert (out / "a.txt").read_text() == "new"


def test_an_empty_folder_is_filled_in_place(tmp_path):
    inode = tmp_path.stat().st_ino
    with files.new_folder(tmp_path) as partial:
        fill(partial)
    assert [each.name for each in tmp_path.iterdir()] == ["a.txt"]
    assert tmp_path.stat().st_ino == inode


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("no route to tcp://ann:p@ss@rig:502/a", "no route to tcp://ann:***@rig:502/a"),
        ("https://s3cr3t@rig/x?api_key=k1&n=2", "https://***@rig/x?api_key=***&n=2"),
        ("env.args.token=k1, lr=2", "env.args.token=***, lr=2"),
        ("kwargs ({'dbPassword': 'a b', 'g': 9})", "kwargs ({'dbPassword': ***, 'g': 9})"),
        ("max_tokens=5, key=red, bypass=1, http://rig:80/a@b", None),
    ],
)
def test_credentials_are_masked_and_nothing_else(text, shown):
    assert credentials.masked(text) == str(UserError(text)) == (shown or text)


def test_a_remembered_credential_is_masked_without_its_name(monkeypatch):
    monkeypatch.setattr(credentials, "_known", set())
    credentials.remember({"login": {"token": "abc"}, "url": "tcp://u:hunter2@rig", "color": "red"})
    assert credentials.masked("abc hunter2 red abcd") == "*** *** red abcd"
