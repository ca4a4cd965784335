import numpy as np
import pytest

from attacks.arrays import log_softmax
from models_registry.answers import to_log_probs
from models_registry.classes import match_classes, realign
from models_registry.data.columns import TextColumn
from seepage.errors import InputError
from seepage.schemas.models import Inputs, ModelInfo


def model(count, classes=None, **more):
    return ModelInfo(
        format="pt2", inputs=Inputs(kind="text"), output="logits", class_count=count, classes=classes, **more
    )


@pytest.mark.parametrize("shape", [(3,), (3, 1), (1,), (1, 1)])
def test_one_logit_is_the_two_logits_zero_and_z(shape):
    z = np.array([2.0, -1, 40])[: shape[0]]
    assert to_log_probs(z.reshape(shape), "logits", ["a", "b"]) == pytest.approx(log_softmax(np.c_[0 * z, z]))


def test_rounded_probabilities_give_finite_scores_and_keep_their_ties():
    found = to_log_probs(np.array([[1.0, 0, 0], [0.5, 0.25, 0.26], [0.5, 0.24, 0.25]]), "probabilities", list("abc"))
    assert np.isfinite(found).all()
    assert found[1, 0] == found[2, 0]


def test_a_float32_softmax_inside_the_model_does_not_tie_large_gaps():
    saturated = np.exp(log_softmax(np.array([[30.0, 0], [20, 0]]))).astype(np.float32)
    found = to_log_probs(saturated, "probabilities", ["a", "b"])
    assert found[0, 0] > found[1, 0]


def test_a_class_left_out_of_a_top_k_reply_is_unknown_and_not_zero():
    found = np.exp(to_log_probs([{"b": 0.5, "a": 0.3}], "probabilities", list("abcd")))
    assert found[0] == pytest.approx([0.3, 0.5, 0.1, 0.1])


def test_nan_outputs_are_an_error():
    with pytest.raises(InputError, match="NaN"):
        to_log_probs(np.array([[np.nan, 1.0]]), "logits", ["a", "b"])


@pytest.mark.parametrize(
    ("info", "labels", "columns"),
    [
        (model(2), [0.0, 1.0], [0, 1]),
        (model(2), [True, False], [1, 0]),
        (model(2), [2, 1], [1, 0]),
        (model(2), [-1, 1], [0, 1]),
        (model(3), ["dog", "cat", "eel"], [1, 0, 2]),
        (model(12), ["10", "2"], [10, 2]),
        (model(2, [" <=50K", " >50K"]), [">50K.", "<=50k"], [1, 0]),
        (model(2, ["NEGATIVE", "POSITIVE"]), [1, 0], [1, 0]),
        (model(2, ["NEGATIVE", "POSITIVE"]), ["pos", "neg"], [1, 0]),
        (model(2, ["LABEL_0", "LABEL_1"]), ["pos", "neg"], [1, 0]),
        (model(2, ["2", "1"]), [1, 2], [1, 0]),
    ],
)
def test_labels_map_to_the_models_classes(info, labels, columns):
    texts = TextColumn.of(labels).texts()
    assert [match_classes(info, texts).column_of[text] for text in texts] == columns


@pytest.mark.parametrize(
    ("info", "labels"),
    [
        (model(3), ["cat", "dog"]),
        (model(2, ["negative", "neutral"]), ["ne", "neg"]),
        (model(2, ["1", "2"]), ["0", "1"]),
        (model(2), ["0", "1", "2"]),
        (model(2, ["ham", "spam"], classes_ordered=False), ["0", "1"]),
    ],
)
def test_ambiguous_labels_get_an_error_that_lists_both_sets(info, labels):
    with pytest.raises(InputError) as error:
        match_classes(info, labels)
    assert all(repr(name) in str(error.value) for name in (*labels, *(info.classes or ["0"])))


def test_versions_whose_classes_are_in_another_order_line_up():
    theirs, ours = (match_classes(model(3, list(order)), ["a", "b"]) for order in ("cba", "abc"))
    assert realign(np.array([[3.0, 2, 1]]), theirs, ours).tolist() == [[1, 2, 3]]
