# /// script
# dependencies = ["transformers", "accelerate"]
# ///
"""The trainer of transformers on a small new model, with an evaluation every 500 steps."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

config = GPT2Config(vocab_size=100, n_positions=32, n_embd=64, n_layer=2, n_head=4)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(100, (16_000, 32))]
arguments = TrainingArguments(
    "output", eval_strategy="steps", eval_steps=500, save_steps=2_500, report_to=[]
)
trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=rows, eval_dataset=rows[:4_000])
trainer.train()
trainer.save_model()
