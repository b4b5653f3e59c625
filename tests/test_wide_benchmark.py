"""Keeps the wide benchmark in step with the code that it calls. Nothing here is timed."""

import pytest

from benchmarks.wide import arrays, files, kernels


@pytest.mark.parametrize("part", [kernels, arrays, files])
def test_a_row_for_each_kind_of_yardstick_runs(part, tmp_path):
    first_of_each = {row.yardstick: row for row in reversed(list(part.rows()))}
    assert first_of_each
    for number, row in enumerate(first_of_each.values()):
        (folder := tmp_path / str(number)).mkdir()
        ours, yardstick = row.set_up(folder)
        assert yardstick
        for run in ours, *yardstick:
            run()
