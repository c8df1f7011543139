"""Generates text with a small Llama, and then fine-tunes it with Hugging Face's Trainer, with LoRA if peft is there."""

import importlib.util

import torch
import transformers

config = transformers.LlamaConfig(
    vocab_size=8000, hidden_size=256, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4
)
model = transformers.LlamaForCausalLM(config).cuda()
prompt = torch.randint(3, 8000, (2, 5), device="cuda")
for options in ({}, {"do_sample": True, "top_p": 0.9}, {"num_beams": 2}):
    text = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=12, **options)
    print("generated", *text.shape)

if importlib.util.find_spec("peft"):
    import peft

    model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"]))
tokens = torch.randint(3, 8000, (512, 64))
rows = [{"input_ids": row, "labels": row, "attention_mask": torch.ones_like(row)} for row in tokens]
arguments = transformers.TrainingArguments(
    "checkpoints", bf16=True, gradient_accumulation_steps=2, logging_steps=1, save_steps=1, save_total_limit=1
)
transformers.Trainer(model, arguments, train_dataset=rows).train()
