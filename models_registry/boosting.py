"""The parameters with which a booster is trained again. None of them names a file or a host."""

from typing import Any

import numpy as np

PARAMETERS = {
    "xgboost": """
        n_estimators learning_rate max_depth max_leaves grow_policy min_child_weight gamma reg_alpha reg_lambda
        max_delta_step subsample colsample_bytree colsample_bylevel colsample_bynode scale_pos_weight tree_method
        max_bin max_cat_to_onehot max_cat_threshold num_parallel_tree
        """.split(),  # noqa: SIM905
    "lightgbm": """
        num_iterations learning_rate num_leaves max_depth min_data_in_leaf min_sum_hessian_in_leaf min_gain_to_split
        boosting data_sample_strategy bagging_fraction pos_bagging_fraction neg_bagging_fraction bagging_freq
        feature_fraction feature_fraction_bynode extra_trees max_delta_step lambda_l1 lambda_l2 linear_lambda
        linear_tree drop_rate max_drop skip_drop xgboost_dart_mode uniform_drop top_rate other_rate min_data_per_group
        max_cat_threshold cat_l2 cat_smooth max_cat_to_onehot monotone_constraints monotone_constraints_method
        monotone_penalty path_smooth max_bin min_data_in_bin use_missing zero_as_missing is_unbalance
        scale_pos_weight sigmoid boost_from_average
        """.split(),  # noqa: SIM905
}


def xgboost_parameters(learner: dict[str, Any]) -> dict[str, Any]:
    """What a model's JSON shows of its training. XGBoost saves the objective, but the rest is read from the trees."""
    model, objective = learner["gradient_booster"]["model"], learner["objective"]
    trees = model["trees"]
    found: dict[str, Any] = {
        "objective": objective["name"],
        "num_parallel_tree": int(model["gbtree_model_param"]["num_parallel_tree"]),
        "max_depth": max(1, *map(_depth, trees)),
    }
    if classes := int(learner["learner_model_param"]["num_class"]):
        found["num_class"] = classes
    else:
        found["scale_pos_weight"] = float(objective.get("reg_loss_param", {}).get("scale_pos_weight", 1))
    if not (split := [tree for tree in trees if len(tree["parents"]) > 1]):
        return found
    found["min_child_weight"] = min(min(tree["sum_hessian"]) for tree in split)
    # A node of hessian H has the weight w = -G / (H + lambda), and a leaf the value v = rate x w. G sums over a node's
    # two leaves, so sum(v H) = -lambda x sum(v) + rate x w H + rate x lambda x w, which is linear in its unknowns.
    rows = np.concatenate([_leaf_pairs(tree) for tree in split[:200]])
    (penalty, rate, _), _, rank, _ = np.linalg.lstsq(rows[:, 1:], rows[:, 0])
    if rank == 3 and rate > 0:
        found |= {"reg_lambda": max(round(penalty, 3), 0), "learning_rate": round(rate * found["num_parallel_tree"], 5)}
    return found


def _depth(tree: dict[str, Any]) -> int:
    children, level, depth = np.array([tree["left_children"], tree["right_children"]]), np.array([0]), 0
    while len(level := children[:, level][children[:, level] > 0]) and depth < children.shape[1]:
        depth += 1
    return depth


def _leaf_pairs(tree: dict[str, Any]) -> Any:
    left, right, hessian, value, weight = (
        np.array(tree[key])
        for key in ("left_children", "right_children", "sum_hessian", "split_conditions", "base_weights")
    )
    parents = np.flatnonzero((left > 0) & (left[left] < 0) & (left[right] < 0))
    leaves = np.array([left[parents], right[parents]])
    sums = (value[leaves] * hessian[leaves]).sum(axis=0), -value[leaves].sum(axis=0)
    return np.column_stack([*sums, weight[parents] * hessian[parents], weight[parents]]) / hessian[parents, None]
