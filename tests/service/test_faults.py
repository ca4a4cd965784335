from tests.support.faults import FAULTS, run_faults


def test_every_job_ends_once_with_its_own_scores_under_each_kind_of_fault(tmp_path):
    counts = run_faults(tmp_path, kinds=6, projects=4, faults=len(FAULTS))
    assert counts["job.succeeded"] == 24
    assert min(counts[name] for name in (*FAULTS, "job.requeued", "shard stored")) > 0
