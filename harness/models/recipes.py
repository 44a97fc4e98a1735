"""The hyper-parameters of a training run. Each network class chooses its own values."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal, cast, get_args

import msgspec

from harness.errors import InputError

RecipeName = Literal["default", "paper", "quick"]
_Count = Annotated[int, msgspec.Meta(ge=0)]
_PositiveCount = Annotated[int, msgspec.Meta(ge=1)]
_Number = Annotated[float, msgspec.Meta(ge=0, le=1e38)]  # finite in fp32


@dataclass(frozen=True)
class Recipe:
    name: str = "default"
    encoder: str = "google-bert/bert-base-chinese"
    frozen_layers: _Count = 0  # these lowest layers and the embeddings do not learn
    window: _PositiveCount = 32  # characters of context around the target
    definition_length: _PositiveCount = 32  # characters
    dropout: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    epochs: _PositiveCount = 3
    extra_epochs: _Count = 1  # how many of the first epochs also hold the extra items
    patience: _Count = 0  # stop after this many epochs without a better validation score; 0 never stops
    batch_size: _PositiveCount = 64  # items; for a pair classifier, (context, definition) pairs
    group_by_target: bool = True  # so that a batch encodes each definition once
    learning_rate: _Number = 1.5e-4
    head_learning_rate: _Number = 1e-3  # for the weights that are not pretrained
    weight_decay: _Number = 0.01
    warmup: _Number = 0.1  # a fraction of all steps or, from 1 up, a number of steps
    scale: _Number = 20.0  # a cosine similarity times this is a logit
    two_encoders: bool = False  # BEM: definitions have an encoder of their own
    cls_gloss: bool = False  # BEM: the bare definition's [CLS] vector stands for a sense
    formation_loss_weight: _Number = 0.5  # formbert-fp
    # The defaults of the following fields are the behaviour of format 1 checkpoints, which lack them.
    map_unknown: bool = False  # map capitals and “ ” ‘ ’ … — to tokens that the encoder has
    layer_decay: _Number = 1.0  # each layer's learning rate is this times that of the layer above
    sample_count: _PositiveCount = 1  # deft: definitions sampled for each item
    width: _Count = 0  # deft: above 0, a new network this wide takes over the encoder's embeddings
    neighbor_count: _Count = 0  # deft: definitions of similar training words that follow the source

    @property
    def is_published(self) -> bool:
        """Whether this is a paper's recipe, changed or not. Those get no calibration."""
        return self.name.startswith("paper")

    def to_json(self) -> dict[str, Any]:
        """Return the fields without the optional ones at their defaults. Directory names hash this form."""
        return {
            name: value
            for name, value in asdict(self).items()
            if name not in OPTIONAL_FIELDS or value != getattr(Recipe, name)
        }


OPTIONAL_FIELDS = ("map_unknown", "layer_decay", "sample_count", "width", "neighbor_count")


def parse_recipe_name(name: str) -> RecipeName:
    if name not in get_args(RecipeName):
        raise InputError(f"There is no recipe {name!r}. The recipes are {', '.join(get_args(RecipeName))}.")
    return cast(RecipeName, name)


def apply_changes(recipe: Recipe, changes: Mapping[str, object]) -> Recipe:
    """Return `recipe` with some fields replaced. A value may be a string, as on the command line."""
    fields = asdict(recipe)
    del fields["name"]
    values = {}
    for field, value in changes.items():
        if field not in fields:
            raise InputError(f"A recipe has no field {field!r}. The fields are {', '.join(fields)}.")
        try:
            text = re.sub(r"^\.", "0.", str(value)) if isinstance(fields[field], float) else str(value)
            values[field] = getattr(msgspec.convert({field: text}, Recipe, strict=False), field)
        except msgspec.ValidationError as error:
            expected = str(error).partition(" - at ")[0].partition(", got ")[0].removeprefix("Expected ")
            raise InputError(f"{field} must be of type {expected.replace('`', '')}, got {value!r}.") from None
    # The record names the encoder anyway; any other change makes it a different recipe.
    is_changed = any(value != fields[field] for field, value in values.items() if field != "encoder")
    return replace(recipe, **values, name=f"{recipe.name}, changed" if is_changed else recipe.name)
