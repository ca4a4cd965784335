"""A .pt2 diffusion model: `(noisy, sigma) -> clean`, or with declared betas `(noisy, step) -> prediction`."""

import numpy as np
from torch import Tensor

from attacks.diffusion.denoiser import Condition, Denoiser, Meter
from attacks.diffusion.schedule import Continuous, Discrete
from models_registry.formats.pt2.archive import Archive
from models_registry.image_models import DiffusionTarget, usual_batch
from models_registry.target import Loading
from seepage.errors import Fault, InputError
from seepage.schemas.models import Inputs


class Pt2Denoiser(DiffusionTarget):
    format = "pt2"

    def __init__(self, archive: Archive, loading: Loading) -> None:
        spec, device = loading.spec, loading.device
        self._program = archive.program(device, spec.output_name)
        images, times, *classes = self._signatures = [archive.signature(at) for at in range(len(archive.inputs))]
        if images.least_batch == images.most_batch:
            raise InputError("The denoiser has a fixed batch size. Export it with `{0: Dim.AUTO}` for each input.")
        if spec.denoiser is None and not times.dtype.is_floating_point:
            raise InputError(Fault("denoiser", "The network takes the number of a step. Declare its `betas`."))
        if classes:
            if spec.classes is None:
                raise InputError(Fault("classes", "The denoiser takes a class. Declare them all, in order."))
            self.conditioning, self.classes = "class", spec.classes
        shape = tuple(images.example_shape)
        self.inputs = Inputs(kind="array", shape=shape)
        self.size = sum(tensor.numel() for tensor in self._program.tensors.values())
        declared = spec.denoiser
        schedule = Discrete.of(np.array(declared.betas), declared.prediction) if declared else Continuous()
        meter = Meter(min(usual_batch(shape, device), images.most_batch or 2**20))
        self.denoiser = Denoiser(self._predict, schedule, shape, device, meter, self.class_numbers if classes else None)

    def _predict(self, scaled: Tensor, times: Tensor, condition: Condition) -> Tensor:
        given = zip((scaled, times, condition), self._signatures, strict=False)
        # An in-place operator could change the caller's batch.
        images, *further = (value.to(signature.dtype, copy=True) for value, signature in given)
        return self._program(images, further=further)
