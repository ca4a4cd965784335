"""Save a live model in a format that the service reads and that runs no code."""

import copy
from pathlib import Path
from typing import Any

from seepage.errors import InputError


def export_model(model: Any, path: Path | str, example: Any = None) -> Path:
    """Write a torch module as .pt2, a scikit-learn model as skops, or a booster in its native format.

    A torch module needs `example`, a batch of inputs. Only its shape and type are saved, never its values.
    The model itself is left as it was.
    """
    path = Path(path)
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "transformers" in libraries:
        raise InputError("Save a Hugging Face model and its tokenizer or processor with `save_pretrained(folder)`.")
    if "torch" in libraries:
        _export_torch(model, path, example)
    elif "sklearn" in libraries:
        try:
            import skops.io
        except ImportError as error:
            raise InputError("Saving a scikit-learn model needs skops. Run `pip install skops`.") from error
        skops.io.dump(model, path)
    elif "xgboost" in libraries:
        path.write_bytes(model.save_raw("ubj"))
    elif "lightgbm" in libraries:
        model.save_model(path)
    else:
        raise InputError(f"A {type(model).__name__} is not a torch, scikit-learn, XGBoost or LightGBM model.")
    return path


def _export_torch(model: Any, path: Path, example: Any) -> None:
    import torch

    if example is None:
        raise InputError("Exporting a torch module needs `example`, a batch of its inputs.")
    # torch.compile and DataParallel wrap the module that holds the weights.
    model = getattr(model, "_orig_mod", model)
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        model = model.module
    model, example = copy.deepcopy(model).cpu().eval(), torch.as_tensor(example)
    dtype = next(model.parameters(), example).dtype if example.is_floating_point() else example.dtype
    # The archive keeps its example, and a batch of one would fix the batch size.
    blank = torch.zeros((2, *example.shape[1:]), dtype=dtype)
    program = torch.export.export(model, (blank,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    with path.open("wb") as file:
        torch.export.save(program, file)
