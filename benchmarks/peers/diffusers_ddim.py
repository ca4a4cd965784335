"""diffusers' own DDIM pipeline: `MODEL STEPS SECONDS SEED OUT` draws for that long, and saves the images."""

import json
import sys
import time

import numpy as np
import torch
from diffusers import DDIMPipeline


def main(model: str, steps: str, seconds: str, seed: str, out: str) -> None:
    pipeline, generator = DDIMPipeline.from_pretrained(model), torch.Generator().manual_seed(int(seed))
    pipeline.set_progress_bar_config(disable=True)

    def draw(size: int, steps: int) -> tuple[np.ndarray, float]:
        started = time.perf_counter()
        images = pipeline(size, generator, num_inference_steps=steps, output_type="np").images
        return images, time.perf_counter() - started

    draw(16, 2)
    size = min((16, 32, 64, 128, 256), key=lambda size: draw(size, 2)[1] / size)
    batches, spent = [], 0.0
    while spent < float(seconds):
        images, took = draw(size, int(steps))
        batches.append((images * 255).round().astype(np.uint8).transpose(0, 3, 1, 2))
        spent += took
    np.save(out, np.concatenate(batches))
    print(json.dumps({"seconds": spent, "batch": size}))


if __name__ == "__main__":
    main(*sys.argv[1:])
