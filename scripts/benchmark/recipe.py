"""The peers' AISHELL-1 Conformer, in the keys that FunASR and ESPnet share.

This is FunASR's `conformer_12e_6d_2048_256.yaml`. ESPnet's `train_asr_conformer_e12_amp.yaml` differs by a
kernel of 31, dropout on the attention weights and more time masks; it gets these cheaper values too.
"""

from dataclasses import dataclass

LOSS = {"ctc_weight": 0.3, "lsm_weight": 0.1, "length_normalized_loss": False}
CLIP = 5.0
SPECAUG = {
    "time_warp_window": 5,
    "freq_mask_width_range": [0, 30],
    "num_freq_mask": 2,
    "time_mask_width_range": [0, 40],
    "num_time_mask": 2,
}


@dataclass(frozen=True)
class Size:
    dim: int = 256
    layers: int = 12
    heads: int = 4
    ffn: int = 2048
    kernel: int = 15
    decoder_layers: int = 6

    @property
    def decoder(self) -> dict:
        return {
            "attention_heads": self.heads,
            "linear_units": self.ffn,
            "num_blocks": self.decoder_layers,
            "dropout_rate": 0.1,
            "positional_dropout_rate": 0.1,
        }

    @property
    def encoder(self) -> dict:
        return self.decoder | {
            "output_size": self.dim,
            "num_blocks": self.layers,
            "attention_dropout_rate": 0.0,
            "input_layer": "conv2d",
            "pos_enc_layer_type": "rel_pos",
            "selfattention_layer_type": "rel_selfattn",
            "activation_type": "swish",
            "macaron_style": True,
            "use_cnn_module": True,
            "cnn_module_kernel": self.kernel,
        }


BASE = Size()


def funasr_config(characters: str, size: Size = BASE, paraformer: bool = False) -> dict:
    """With `model_conf` given, FunASR downloads nothing."""
    config = {
        "disable_update": True,
        "disable_pbar": True,
        "model": "Conformer",
        "model_conf": LOSS,
        "encoder": "ConformerEncoder",
        "encoder_conf": size.encoder,
        "decoder": "TransformerDecoder",
        "decoder_conf": size.decoder,
        "ctc_conf": {"ignore_nan_grad": True},
        "frontend": "WavFrontend",
        "specaug": "SpecAug",
        "specaug_conf": SPECAUG,
        "tokenizer": "CharTokenizer",
        # Its three special tokens come first and <unk> last, in the place of one character.
        "tokenizer_conf": {"token_list": ["<blank>", "<s>", "</s>", *characters[:-1], "<unk>"]},
    }
    if paraformer:  # from `paraformer_conformer_12e_6d_2048_256.yaml`
        config |= {
            "model": "Paraformer",
            "model_conf": LOSS | {"predictor_weight": 1.0, "sampling_ratio": 0.4},
            "decoder": "ParaformerSANDecoder",
            "predictor": "CifPredictor",
            "predictor_conf": {"idim": size.dim, "l_order": 1, "r_order": 1, "tail_threshold": 0.45},
        }
    return config
