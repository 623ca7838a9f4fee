"""The plain data that describes a network. A model folder stores it as JSON."""

from dataclasses import dataclass, field

SEQUENCE_HEADS = ("ctc", "attention", "paraformer")


@dataclass(frozen=True)
class Shape:
    dim: int
    layers: int
    heads: int
    ffn: int
    kernel: int
    stem: int  # channels
    decoder_layers: int
    subsampling: int
    dropout: float
    features: str = "kaldi"  # or nemo
    stem_kind: str = "plain"  # or depthwise
    positions: str = "rotary"  # or relative
    conv_norm: str = "layer"  # or none: a BatchNorm's fixed statistics are folded into the convolution


@dataclass(frozen=True)
class TagSpec:
    classes: list[str]  # of a one-class head: the compact class, then all others as one
    pooling: str  # mean or attentive
    classifier: str  # softmax, multilabel, cosine, centroid (no term trains one) or one_class
    scale: float = 1.0  # turns cosines into logits
    threshold: float = 0.0  # the cosine above which a one-class head names the compact class


@dataclass(frozen=True)
class ModelSpec:
    shape: Shape
    vocabulary: int
    heads: list[str]
    tags: dict[str, TagSpec] = field(default_factory=dict)
    longest_seconds: float = 30.0  # of the training utterances, outliers apart
