from ray import tune


def test_a_grid_is_searched(local, tmp_path):
    results = tune.Tuner(
        lambda config: {"score": config["x"] ** 2},
        param_space={"x": tune.grid_search([1, 2])},
        run_config=tune.RunConfig(storage_path=str(tmp_path)),
    ).fit()
    assert sorted(result.metrics["score"] for result in results) == [1, 4]
