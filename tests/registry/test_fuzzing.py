from tests.support.fuzzing import fuzz


def test_a_damaged_file_is_read_or_refused(tmp_path):
    outcomes, faults = fuzz(tmp_path, 80)
    assert faults == []
    assert min(outcomes["read"], outcomes["refused"]) > 5
