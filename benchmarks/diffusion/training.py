"""Train a small diffusion model that memorises: `DATA OUT` writes `model`, `members.zip` and `non-members.zip`.

It takes 256 CIFAR-100 images at 16 x 16, and predicts v on a cosine schedule.
"""

import sys
import zipfile
from pathlib import Path

import numpy as np
import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from PIL import Image
from torch.nn.functional import avg_pool2d, mse_loss

from benchmarks import cifar

IMAGES, STEPS, BATCH = 256, 5000, 32


def main(data: Path, out: Path) -> None:
    torch.manual_seed(0)
    every = torch.tensor(cifar.load(data / "cifar100-png.zip")[0])
    pixels = (avg_pool2d(every[torch.randperm(len(every))[: 2 * IMAGES]], 2) * 127.5 + 127.5).round().byte()
    out.mkdir(parents=True, exist_ok=True)
    for name, side in zip(("members", "non-members"), pixels.split(IMAGES), strict=True):
        with zipfile.ZipFile(out / f"{name}.zip", "w") as archive:
            for row, image in enumerate(side):
                with archive.open(f"{row:03}.png", "w") as file:
                    Image.fromarray(np.asarray(image.permute(1, 2, 0))).save(file, "PNG")

    blocks = {"down_block_types": ["DownBlock2D"] * 3, "up_block_types": ["UpBlock2D"] * 3, "add_attention": False}
    unet = UNet2DModel(16, block_out_channels=(24, 48, 96), layers_per_block=1, norm_num_groups=8, **blocks)
    scheduler = DDPMScheduler(beta_schedule="squaredcos_cap_v2", prediction_type="v_prediction")
    optimiser = torch.optim.AdamW(unet.to(memory_format=torch.channels_last).parameters(), weight_decay=0, fused=True)
    rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=STEPS, pct_start=0.05)
    for _ in range(STEPS):
        images = pixels[torch.randint(IMAGES, (BATCH,))] / 127.5 - 1
        noise, times = torch.randn_like(images), torch.randint(1000, (BATCH,))
        predicted = unet(scheduler.add_noise(images, noise, times), times).sample
        mse_loss(predicted, scheduler.get_velocity(images, noise, times)).backward()
        torch.nn.utils.clip_grad_norm_(unet.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
        rates.step()
    DDPMPipeline(unet.to(memory_format=torch.contiguous_format), scheduler).save_pretrained(out / "model")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
