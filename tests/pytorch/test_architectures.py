"""Whole models in tiny random configurations: the loss and every gradient are PyTorch's."""

import pytest
import torch
import transformers as hf
from torch import nn
from torch.nn import functional as F

from tests.pytorch.support import assert_matches, ids, randn

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 24}
TEXT = SIZES | {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BOTH_WAYS = {"vocab_size": 50, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
BOTH_WAYS |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
BOTH_WAYS |= {"encoder_ffn_dim": 24, "decoder_ffn_dim": 24, "decoder_start_token_id": 1}
BOTH_WAYS |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
PADDED = torch.tensor([[1] * 7, [1] * 4 + [0] * 3])


def on_text(model):
    return model(input_ids=ids(2, 7), attention_mask=PADDED, labels=ids(2, 7, seed=1)).loss


def on_images(model):
    return model(pixel_values=randn(2, 3, 32, 32), labels=torch.tensor([0, 1])).loss


def made(kind, **options):
    return lambda: getattr(hf, kind)(getattr(hf, kind).config_class(**options))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True))
        self.middle = nn.Sequential(
            nn.MaxPool2d(2),
            nn.Conv2d(8, 8, 3, padding=2, dilation=2, padding_mode="reflect"),
            nn.GroupNorm(2, 8),
            nn.SiLU(),
            nn.Dropout2d(0.2),
            nn.ConvTranspose2d(8, 4, 4, stride=2, padding=1),
            nn.InstanceNorm2d(4, affine=True),
        )
        self.out = nn.Conv2d(12, 3, 1)

    def forward(self, x):
        skip = self.down(x)
        return F.interpolate(self.out(torch.cat([skip, self.middle(skip)], 1)), 20, mode="bilinear")


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.embed = nn.Embedding(50, 6, padding_idx=3)
        self.rnn = kind(6, 5, num_layers=2, bidirectional=True, batch_first=True)
        self.out = nn.Linear(10, 50)

    def forward(self, tokens):
        packed = nn.utils.rnn.pack_padded_sequence(self.embed(tokens), [4, 7], True, False)
        states, _ = nn.utils.rnn.pad_packed_sequence(self.rnn(packed)[0], batch_first=True)
        return self.out(states + self.rnn(self.embed(tokens))[0])


def next_tokens(model):
    return F.cross_entropy(model(ids(2, 7)).mT, ids(2, 7, seed=1), label_smoothing=0.1)


def transformed(model):
    causal = nn.Transformer.generate_square_subsequent_mask(5)
    result = model(
        randn(7, 2, 8), randn(5, 2, 8), tgt_mask=causal, src_key_padding_mask=PADDED == 0
    )
    return F.mse_loss(result, randn(5, 2, 8, seed=2))


GROUPED = TEXT | {"num_key_value_heads": 1, "head_dim": 8}
SPEECH = {"conv_dim": (8, 8), "conv_kernel": (10, 3), "conv_stride": (5, 2), "mask_time_prob": 0.0}
SPEECH |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2, "layerdrop": 0.0}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}

MODELS = {
    "bert": (made("BertForMaskedLM", **TEXT), on_text),
    "deberta": (made("DebertaV2ForMaskedLM", **TEXT, relative_attention=True), on_text),
    "gpt2": (made("GPT2LMHeadModel", **TEXT), on_text),
    "llama": (made("LlamaForCausalLM", **GROUPED), on_text),
    "mixtral": (made("MixtralForCausalLM", **GROUPED, num_local_experts=3), on_text),
    "bloom": (made("BloomForCausalLM", **TEXT), on_text),
    "mamba": (made("MambaForCausalLM", **TEXT, state_size=4), on_text),
    "bart": (made("BartForConditionalGeneration", **BOTH_WAYS), on_text),
    "t5": (
        made("T5ForConditionalGeneration", **TEXT, d_kv=8, d_ff=24, decoder_start_token_id=0),
        on_text,
    ),
    "whisper": (
        made(
            "WhisperForConditionalGeneration", **BOTH_WAYS, num_mel_bins=6, max_source_positions=8
        ),
        lambda model: model(input_features=randn(2, 6, 16), labels=ids(2, 5)).loss,
    ),
    "wav2vec2": (
        made("Wav2Vec2ForCTC", **TEXT, **SPEECH),
        lambda model: model(randn(2, 200), labels=ids(2, 4)).loss,
    ),
    "vit": (made("ViTForImageClassification", **SIZES, image_size=32, patch_size=8), on_images),
    "swin": (
        made(
            "SwinForImageClassification",
            **{"image_size": 32, "embed_dim": 8, "window_size": 2},
            **{"depths": [2, 2], "num_heads": [2, 2]},
        ),
        on_images,
    ),
    "resnet": (made("ResNetForImageClassification", embedding_size=8, **STAGES), on_images),
    "convnext": (made("ConvNextForImageClassification", num_stages=2, **STAGES), on_images),
    "u-net": (UNet, lambda m: F.cross_entropy(m(randn(2, 3, 8, 8)), ids(2, 20, 20) % 3)),
    "lstm": (lambda: Recurrent(nn.LSTM), next_tokens),
    "gru": (lambda: Recurrent(nn.GRU), next_tokens),
    "nn.Transformer": (lambda: nn.Transformer(8, 2, 1, 1, 12), transformed),
}


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("mode", ["train", pytest.param("eval", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", MODELS)
def test_the_loss_and_every_gradient_are_pytorchs(name, mode):
    make, loss_of = MODELS[name]
    torch.manual_seed(0)
    assert_matches(make().train(mode == "train"), loss_of)
