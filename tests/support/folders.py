"""Models that are saved as folders."""

import json

import numpy as np
import pandas as pd
import torch
import transformers

from tests.support.samples import write_zip

WORDS = ["good", "bad", "film", "plot", "dull", "fine", "very", "not"]


def reviews():
    random = np.random.default_rng(0)
    texts = list({" ".join(random.choice(WORDS, random.integers(3, 30))): None for _ in range(120)})
    return pd.DataFrame({"text": texts, "label": [int(text.count("good") > text.count("bad")) for text in texts]})


def text_classifier(folder):
    torch.manual_seed(0)
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    tokenizer = transformers.DistilBertTokenizer(vocab=vocabulary)
    config = transformers.DistilBertConfig(
        vocab_size=len(vocabulary), dim=16, n_layers=1, n_heads=2, hidden_dim=16, initializer_range=0.5
    )
    model = transformers.DistilBertForSequenceClassification(config).eval()
    inputs = tokenizer(list(reviews()["text"]), truncation=True, max_length=16, padding=True, return_tensors="pt")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model(**inputs).logits.softmax(1).detach().numpy()


def mlflow_folder(path, flavour, files, **more):
    manifest = {"flavors": {"python_function": {"loader_module": "evil", "code": "code"}, **flavour}, **more}
    return write_zip(path, {"MLmodel": json.dumps(manifest), **files})
