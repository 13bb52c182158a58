import nbformat
import pytest

from autograd_lab.course import refresh
from tests.course.support import plain_text, read


def write(path, *sources):
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    return path


def test_it_stores_a_widgets_summary_and_still_but_not_its_view(tmp_path):
    source = "from autograd_lab import widgets\nwidgets.FloatExplorer(0.5)"
    path = write(tmp_path / "a.ipynb", "print(6 * 7)", source)
    (tmp_path / ".ipynb_checkpoints").mkdir()
    write(tmp_path / ".ipynb_checkpoints" / "a.ipynb", "1 / 0")
    assert refresh.main([str(tmp_path)]) == 0
    first, second = read(path).cells
    assert (first.execution_count, plain_text(first)) == (1, "42\n")
    assert [list(out.data) for out in second.outputs] == [["text/plain"], ["text/html"]]
    assert "widgets" not in read(path).metadata


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("print('/home/me/data.csv')", "prints a path"),
        ("print('x' * 2_000_000)", "the limit is 1,000,000"),
    ],
)
def test_a_faulty_notebook_is_left_as_it_was(tmp_path, capsys, source, reason):
    path = write(tmp_path / "a.ipynb", source)
    before = path.read_bytes()
    assert refresh.main([str(path)]) == 1
    assert reason in capsys.readouterr().err
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("content", [None, "", "[]", "{}", '{"nbformat": 4}'])
def test_a_file_that_is_no_notebook_is_named(tmp_path, capsys, content):
    path = tmp_path / "a.ipynb"
    if content is not None:
        path.write_text(content)
    assert refresh.main([str(path)]) == 1
    assert "a.ipynb is unchanged, because\ncannot read it" in capsys.readouterr().err


def test_an_empty_folder_is_an_error(tmp_path, capsys):
    with pytest.raises(SystemExit):
        refresh.main([str(tmp_path)])
    assert "no notebooks" in capsys.readouterr().err
