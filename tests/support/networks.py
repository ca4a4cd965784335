"""Small networks that cover each kind of layer, loaded as the service loads them."""

import torch
import transformers
from torch import nn

from models_registry.loading import load_target
from models_registry.target import Loading
from seepage.schemas.models import ModelSpec
from tests.support.samples import export

WORDS = [f"w{number}" for number in range(60)]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.block = nn.Sequential(
            nn.Conv2d(4, 8, (2, 3), padding="same", dilation=(1, 2)),
            nn.GroupNorm(2, 8),
            nn.Conv2d(8, 4, 3, padding=1, groups=2),
            nn.BatchNorm2d(4),
        )
        self.head = nn.Linear(4, 5)

    def forward(self, images):
        stem = self.stem(images)
        block = self.block(stem)
        block += stem
        return self.head(block.relu_().mean((2, 3)))


class Awkward(nn.Module):
    """A layer called twice, tied weights, an unused head, a bare parameter, and a view changed in place."""

    def __init__(self):
        super().__init__()
        self.twice, self.tied, self.unused, self.head = (nn.Linear(6, width) for width in (6, 6, 3, 5))
        self.tied.weight = self.twice.weight
        self.gain = nn.Parameter(torch.rand(6))

    def forward(self, rows):
        hidden = self.twice(self.twice(rows).relu_())
        self.unused(hidden)
        return self.head(self.tied(hidden * self.gain).tanh().view(rows.shape[0], -1, 6).sum(1))


class Attending(nn.Module):
    """torch's own attention moves the batch axis and merges it with the positions."""

    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(20, 8, padding_idx=0), nn.Linear(8, 5)
        self.layer = nn.TransformerEncoderLayer(8, 2, 12)

    def forward(self, tokens):
        return self.head(self.layer(self.tokens(tokens).transpose(0, 1)).mean(0))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.filter, self.cell, self.head = nn.Conv1d(4, 4, 2), nn.LSTM(5, 7, batch_first=True), nn.Linear(7, 5)

    def forward(self, series):
        return self.head(self.cell(self.filter(series))[0][:, -1])


def settled(module, inputs):
    """With batch-norm statistics that are not the identity."""
    module.train()(inputs)
    return module.eval()


def loaded(path):
    return load_target(path, Loading(ModelSpec(), "cpu"))


def exported_network(module, example, path, output="logits", dynamic=True):
    return loaded(export(module, example, path, dynamic)).network(output)


def text_model(kind="Bert", seed=0):
    torch.manual_seed(seed)
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 16}
    own = {"intermediate_size": 24} if kind == "Bert" else {"bos_token_id": 2, "eos_token_id": 3}
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=len(vocabulary), pad_token_id=0, initializer_range=0.2, **sizes, **own
    )
    model = getattr(transformers, f"{kind}ForSequenceClassification")(config).eval()
    return model, transformers.DistilBertTokenizer(vocab=vocabulary)


def saved(model, tokenizer, folder):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
