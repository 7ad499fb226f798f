"""Generates text with a small public model under tensor parallelism. It knows nothing of gompi.

pip install transformers accelerate
torchrun --nproc-per-node 3 generate.py                     # on Gloo
gompi as gloo -- torchrun --nproc-per-node 3 generate.py    # on gompi

The model has three key-value heads, so it splits over three ranks.
"""

import argparse
import time
from typing import Any

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.distributed import DistributedConfig

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--prompt", default="The best way to learn to swim is")
    parser.add_argument("--tokens", type=int, default=64)
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    split = DistributedConfig(tp_plan="auto")
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, distributed_config=split, dtype=torch.float32
    )
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    prompt = tokenizer(arguments.prompt, return_tensors="pt")

    def generate(tokens: int) -> Any:
        return model.generate(**prompt, min_new_tokens=tokens, max_new_tokens=tokens)[0]

    generate(2)  # The first call also sets things up.
    began = time.perf_counter()
    output = generate(arguments.tokens)
    rate = arguments.tokens / (time.perf_counter() - began)
    if dist.get_rank() == 0:
        print(f"{tokenizer.decode(output)}\n\n{rate:.1f} tokens a second")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
