# /// script
# dependencies = ["transformers"]
# ///
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
prompt = tokenizer("The upgrade was", return_tensors="pt")
print(tokenizer.decode(model.generate(**prompt, min_new_tokens=40, max_new_tokens=40)[0]))
