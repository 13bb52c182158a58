"""Real models, with the inputs on which they are known to fail or to be healthy."""

import pytest
import torch
import transformers as hf

T5_TEXT = "translate English to German: The house is wonderful.", "Das Haus ist wunderbar."
CAUSAL_TEXT = "The capital of France is Paris."


def loaded(kind, name, **options):
    try:
        return getattr(hf, kind).from_pretrained(name, **options)
    except OSError as error:
        pytest.skip(f"{name} could not be downloaded: {error}")


def language_model(name, dtype=torch.float32):
    """The model, `loss_of(model, *data)`, and the data."""
    tokenizer, is_t5 = loaded("AutoTokenizer", name), "t5" in name
    kind = "AutoModelForSeq2SeqLM" if is_t5 else "AutoModelForCausalLM"
    texts = T5_TEXT if is_t5 else [CAUSAL_TEXT] * 2
    data = [tokenizer(text, return_tensors="pt").input_ids for text in texts]
    model = loaded(kind, name, dtype=dtype)
    return model, lambda model, ids, labels: model(ids, labels=labels).loss, data


def rms_norm_in_own_dtype(self, x):
    variance = x.pow(2).mean(-1, keepdim=True)
    return self.weight * (x * torch.rsqrt(variance + self.variance_epsilon))


def layer_norm_written_out(self, x):
    centered = x - x.mean(-1, keepdim=True)
    variance = (centered * centered).mean(-1, keepdim=True)
    return centered / torch.sqrt(variance + self.eps) * self.weight + self.bias


def with_norms(model, forward):
    for module in model.modules():
        if type(module).__name__.endswith("Norm"):
            module.forward = forward.__get__(module)
    return model
