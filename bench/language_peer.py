"""LoRA with PEFT on one thread: MODEL DTYPE BATCH_SIZE MICRO_BATCHES STEPS. Prints tokens a second and peak bytes."""

import json
import resource
import sys
import time

import peft
import torch
import transformers

LENGTH = 256


def main() -> None:
    name, dtype = sys.argv[1:3]
    batch_size, micro_batches, steps = map(int, sys.argv[3:])
    torch.set_num_threads(1)
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, target_modules="all-linear")).train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 2e-4, fused=True)
    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        for ids in torch.randint(1000, 9000, (batch_size, LENGTH)).chunk(micro_batches):
            (model(input_ids=ids, labels=ids, use_cache=False).loss / micro_batches).backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"tokens_per_s": batch_size * LENGTH / min(seconds), "peak_bytes": peak}))


if __name__ == "__main__":
    main()
