"""Formats that run code when they are loaded. They are recognised only to say how to convert them."""

from pathlib import Path

from models_registry.loading import Upload, model_format
from models_registry.target import Loading, Target
from seepage.errors import InputError

_EXPORT = """    program = torch.export.export({model}, (example[:2],), dynamic_shapes=({{0: torch.export.Dim.AUTO}},))
    torch.export.save(program, "model.pt2")"""
CONVERT_PICKLE = """    import joblib, skops.io
    skops.io.dump(joblib.load("model.pkl"), "model.skops")"""
CONVERT_TORCH = """    import torch
    model = MyModel()  # or: model = torch.load("model.pt", weights_only=False)
    model.load_state_dict(torch.load("model.pt"))
""" + _EXPORT.format(model="model.eval()")
CONVERT_TORCHSCRIPT = """    import torch
    from torch._export.converter import TS2EPConverter
    model = TS2EPConverter(torch.jit.load("model.pt").eval(), (example[:2],)).convert().module()
""" + _EXPORT.format(model="model")
EXAMPLE = " `example` is a batch of inputs."
# A pickle of protocol 2 to 5, then the compressors of joblib: zlib, bzip2, xz, lzma and lz4.
PICKLES = (
    *(bytes([0x80, protocol]) for protocol in range(2, 6)),
    b"x\x01",
    b"x^",
    b"x\x9c",
    b"x\xda",
    b"BZh",
    b"\xfd7zXZ",
    b"]\0\0",
    b'\x04"M\x18',
)
LEGACY_TORCH = b"\x80\x02\x8a\x0al\xfc\x9cF"


def _refuse(what: str, lines: str, note: str = "") -> InputError:
    return InputError(
        f"The file is {what}, which can run code when it is loaded. Convert it on your own machine.{note}\n{lines}"
    )


def _is_pickle(upload: Upload) -> bool:
    return (
        upload.head.startswith(PICKLES)
        or upload.head.startswith((b"ccopy_reg", b"csklearn"))
        or "data.pkl" in upload.zipped
    )


@model_format("pickle", _is_pickle, last_resort=True)
def refuse_pickle(path: Path, loading: Loading) -> Target:
    upload = Upload(path)
    if "constants.pkl" in upload.zipped:
        raise _refuse("TorchScript", CONVERT_TORCHSCRIPT, EXAMPLE)
    if upload.zipped or upload.head.startswith(LEGACY_TORCH):
        raise _refuse("a pickle made by torch.save", CONVERT_TORCH, EXAMPLE)
    raise _refuse("a pickle or joblib file", CONVERT_PICKLE)


@model_format(
    "keras",
    lambda upload: upload.head.startswith(b"\x89HDF") or "model.weights.h5" in upload.zipped,
    last_resort=True,
)
def refuse_keras(path: Path, loading: Loading) -> Target:
    raise _refuse(
        "a Keras model",
        '    import keras\n    keras.saving.load_model("model.keras").export("model.onnx", format="onnx")',
    )
