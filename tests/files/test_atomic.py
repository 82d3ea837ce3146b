import pytest

from bayes_decisions import InputError
from bayes_decisions.files.atomic import whole_file


def test_the_file_appears_only_once_it_is_whole(tmp_path):
    path = tmp_path / "out.csv"
    with whole_file(path) as scratch:
        scratch.write_text("new")
        assert scratch.name == "out.csv"
        assert not path.exists()
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, error):
    path = tmp_path / "out.csv"
    path.write_text("old")

    def fail():
        with whole_file(path) as scratch:
            scratch.write_text("ha")
            raise error

    with pytest.raises(error):
        fail()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_is_written_through_and_permissions_stay(tmp_path):
    path, link = tmp_path / "out.csv", tmp_path / "latest.csv"
    path.write_text("old")
    path.chmod(0o640)
    link.symlink_to(path)
    with whole_file(link) as scratch:
        scratch.write_text("new")
    assert link.is_symlink()
    assert path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(("name", "message"), [(".", "is a folder"), ("absent/out.csv", "no folder")])
def test_a_place_that_takes_no_file_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message), whole_file(tmp_path / name):
        pass
