import numpy as np

from neurosym_har.audit.mantel import compute_rule_similarity, run_mantel_test


def test_false_positive_rate_matches_alpha():
    rng = np.random.default_rng(0)
    similarity = compute_rule_similarity(rng.integers(3, size=(8, 4)))
    p_values = np.array([run_mantel_test(rng.normal(size=(8, 8)), similarity, 0).p_value for _ in range(100)])
    assert 0.1 <= (p_values <= 0.2).mean() <= 0.3


def test_rules_without_shared_values_have_nan_p_value():
    rng = np.random.default_rng(0)
    assert np.isnan(
        run_mantel_test(rng.normal(size=(8, 8)), compute_rule_similarity(np.arange(8)[:, None]), 0).p_value
    )
