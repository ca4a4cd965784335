"""The oracle is autograd on the owner's own module, one record at a time."""

import pytest
import torch
import transformers
from torch import nn

from attacks.evidence import UnavailableError
from attacks.gradients.per_record import Gradients
from tests.support import networks
from tests.support.networks import exported_network, loaded, saved, settled, text_model

RECORDS = 7
CASES = {
    "mlp": (lambda: nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.LayerNorm(9), nn.Linear(9, 5)), (6,), []),
    "resnet": (networks.Residual, (3, 9, 8), []),
    "awkward": (networks.Awkward, (2, 6), ["gain"]),
    "attention": (networks.Attending, (6,), []),
    "recurrent": (
        networks.Recurrent,
        (4, 6),
        [f"cell.{kind}_{of}_l0" for kind in ("weight", "bias") for of in ("ih", "hh")],
    ),
}


def one_by_one(module, logits_of, records, labels):
    weights, rows = list(module.parameters()), []
    for record, label in zip(records, labels, strict=True):
        logits = logits_of(record)[0].double()
        margin = logits[label] - logits[torch.arange(len(logits)) != label].logsumexp(0)
        rows.append(
            torch.cat([part.flatten() for part in torch.autograd.grad(margin, weights, materialize_grads=True)])
        )
    return torch.stack(rows)


def check(network, inputs, labels, expected):
    gradients = Gradients(network, inputs)
    factors = dict(gradients.of(network, inputs, labels).factors)
    scale, gram = expected.square().sum(1).max(), expected @ expected.T
    assert torch.allclose(sum(factor.squared_norms() for factor in factors.values()), gram.diagonal(), rtol=1e-4)
    assert torch.allclose(sum(factor.gram() for factor in factors.values()), gram, rtol=1e-4, atol=1e-6 * scale)
    mixture = torch.linspace(-1, 2, len(labels))
    along = sum(factor.along(factor.total(mixture)) for factor in factors.values())
    assert torch.allclose(along, gram @ mixture, rtol=1e-4, atol=1e-5 * scale)
    return gradients


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", CASES)
def test_norms_and_inner_products_of_an_exported_network(case, tmp_path):
    torch.manual_seed(0)
    make, shape, unfactored = CASES[case]
    inputs = torch.randint(20, (RECORDS, *shape)) if case == "attention" else torch.randn(RECORDS, *shape)
    module, labels = settled(make(), inputs), torch.randint(5, (RECORDS,))
    expected = one_by_one(module, lambda record: module(record[None]), inputs, labels)
    gradients = check(exported_network(module, inputs, tmp_path / "m.pt2"), inputs, labels, expected)
    assert gradients.unfactored == unfactored


@pytest.mark.parametrize("kind", ["Bert", "GPT2"])
def test_norms_and_inner_products_of_a_transformer_on_texts_of_many_lengths(kind, tmp_path):
    model, tokenizer = text_model(kind)
    texts = [" ".join(networks.WORDS[start : 3 * start + 1] + ["w1"] * (start % 3)) for start in range(RECORDS)]
    labels = torch.arange(RECORDS) % 2
    tokens = [torch.tensor([tokenizer(text)["input_ids"]]) for text in texts]
    expected = one_by_one(model, lambda record: model(record).logits, tokens, labels)
    target = loaded(saved(model, tokenizer, tmp_path))
    assert check(target.network("logits"), torch.as_tensor(target.encode(texts)), labels, expected).unfactored == []


def test_a_vision_transformer_whose_class_token_has_no_factors(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=16, patch_size=8, **sizes)).eval()
    model.save_pretrained(tmp_path)
    images, labels = torch.randn(RECORDS, 3, 16, 16), torch.arange(RECORDS) % 2
    expected = one_by_one(model, lambda image: model(image[None]).logits, images, labels)
    assert "vit.embeddings.cls_token" in check(loaded(tmp_path).network("logits"), images, labels, expected).unfactored


class Reshaping(nn.Module):
    def __init__(self, last):
        super().__init__()
        self.layer, self.last = nn.Linear(6, 1), last

    def forward(self, rows):
        return self.last(self.layer(rows.view(rows.size(0), -1)) * 40).view(rows.size(0))


@pytest.mark.parametrize(("last", "output"), [(nn.Identity(), "logits"), (nn.Sigmoid(), "probabilities")])
def test_one_saturated_output_and_a_fixed_batch(last, output, tmp_path):
    torch.manual_seed(0)
    module, inputs, labels = Reshaping(last).eval(), torch.randn(RECORDS, 2, 3), torch.arange(RECORDS) % 2
    expected = 40 * torch.cat([inputs.flatten(1), torch.ones(RECORDS, 1)], 1) * (2 * labels[:, None] - 1)
    check(exported_network(module, inputs[:2], tmp_path / "m.pt2", output, dynamic=False), inputs, labels, expected)


def test_a_graph_that_is_tied_to_its_batch_size_says_so(tmp_path):
    with pytest.raises(UnavailableError, match="only on batches of 2"):
        exported_network(networks.Attending().eval(), torch.ones(2, 6, dtype=torch.long), tmp_path / "m", dynamic=False)
