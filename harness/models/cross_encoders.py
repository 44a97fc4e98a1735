"""Cross-encoders: one encoder pass over each (context, definition) pair."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cosine_similarity, cross_entropy

from harness.data.items import Item, Option
from harness.data.settings import CONTEXT, GOLD_FORMATION, apply_setting
from harness.errors import InputError
from harness.models.network import (
    CalibratedNetwork,
    EncoderLoader,
    Network,
    build_gold_mask,
    get_item_indexes,
)
from harness.models.recipes import Recipe
from harness.models.tokens import Text, mark_targets

MORPHEME_LENGTH = 10  # characters of each morpheme's definition


class CrossEncoder(Network):
    @classmethod
    def get_default_recipe(cls, *, word_senses: bool, on_cpu: bool) -> Recipe:
        recipe = super().get_default_recipe(word_senses=word_senses, on_cpu=on_cpu)
        if on_cpu:  # the context is encoded once for each option
            recipe = replace(recipe, frozen_layers=9, window=24, epochs=2)
        return replace(recipe, group_by_target=False, batch_size=48 if cls.judges_pairs else 16)

    def format_gloss(self, target: str, option: Option) -> str:
        return f"#{target}#：{option.definition[: self.recipe.definition_length]}"


class GlossBert(CrossEncoder):
    """The WSD paper's baseline: a yes or no for each pair."""

    judges_pairs = True

    def __init__(self, recipe: Recipe, load_encoder: EncoderLoader, labels: list[str]) -> None:
        super().__init__(recipe, load_encoder, labels)
        self.head = nn.Sequential(nn.Dropout(recipe.dropout), nn.Linear(self.encoder.width, 1))

    def encode_pairs(self, items: Sequence[Item]) -> Tensor:
        inputs = []
        for item in items:
            context = Text(mark_targets(*self.get_context(item)).string)
            for option in item.options:
                gloss = Text(self.format_gloss(item.target, option))
                inputs.append(self.encoder.tokenize(context, gloss, with_cls=True))
        vectors: Tensor = self.encoder(inputs)
        return vectors

    def score_options(self, items: Sequence[Item]) -> Tensor:
        logits: Tensor = self.head(self.encode_pairs(items))
        return logits.squeeze(1)

    def forward(self, items: Sequence[Item]) -> Tensor:
        logits = self.score_options(items)
        return binary_cross_entropy_with_logits(logits, build_gold_mask(items, logits.device).to(logits))


class FormBert(GlossBert):
    """Adds the gold sense's word-formation to every pair of the item, as published."""

    settings = (GOLD_FORMATION,)

    def __init__(self, recipe: Recipe, load_encoder: EncoderLoader, labels: list[str]) -> None:
        super().__init__(recipe, load_encoder, labels)
        self.formations = self.create_label_embedding(self.encoder.width)

    @classmethod
    def collect_labels(cls, train: Sequence[Item]) -> list[str]:
        formations = {item.formation for item in apply_setting(train, GOLD_FORMATION) if item.formation}
        if not formations:
            raise InputError("FormBERT needs word-formations, and this task's training data has none.")
        return sorted(formations)

    def get_formation_indexes(self, items: Sequence[Item]) -> Tensor:
        return self.get_label_indexes(item.formation for item in items)

    def encode_pairs(self, items: Sequence[Item]) -> Tensor:
        formations = self.formations(self.get_formation_indexes(items))
        return super().encode_pairs(items).add(formations[get_item_indexes(items)])

    def forward(self, items: Sequence[Item]) -> Tensor:
        return super().forward(apply_setting(items, GOLD_FORMATION))


class PredictingFormBert(FormBert):
    """Trains with the gold formation and is tested with the predicted one."""

    settings = (CONTEXT,)

    def __init__(self, recipe: Recipe, load_encoder: EncoderLoader, labels: list[str]) -> None:
        super().__init__(recipe, load_encoder, labels)
        width, input_width = self.encoder.width, 3 * self.encoder.model.get_input_embeddings().embedding_dim
        self.predictor = nn.Sequential(
            nn.Linear(input_width, width), nn.ReLU(), nn.Linear(width, len(labels))
        )

    def score_formations(self, items: Sequence[Item]) -> Tensor:
        """Return logits from the input embeddings of the word's two ends and of its context."""
        inputs = []
        for item in items:
            context, _ = self.get_context(item)
            start, end = context.pooling_spans[0][0]
            spans = [(start, start + 1)], [(end - 1, end)], [(0, len(context.string))]
            inputs.append(self.encoder.tokenize(Text(context.string, spans)))
        pooled = self.encoder.pool_input_embeddings(inputs)
        logits: Tensor = self.predictor(
            nn.functional.layer_norm(pooled, pooled.shape[1:]).view(len(items), -1)
        )
        return logits

    def get_formation_indexes(self, items: Sequence[Item]) -> Tensor:
        return (
            super().get_formation_indexes(items) if self.training else self.score_formations(items).argmax(1)
        )

    def forward(self, items: Sequence[Item]) -> Tensor:
        gold = super().get_formation_indexes(apply_setting(items, GOLD_FORMATION))
        loss = cross_entropy(
            self.score_formations(items), gold, ignore_index=len(self.labels), reduction="sum"
        )
        return super().forward(items) + self.recipe.formation_loss_weight * loss / len(items)

    @torch.no_grad()
    def compute_metrics(self, items: Sequence[Item]) -> dict[str, float]:
        self.eval()
        correct = [
            self.labels[int(self.get_formation_indexes([item]))] == item.formation
            for item in apply_setting(items, GOLD_FORMATION)
            if item.formation
        ]
        return {"formation_accuracy": 100 * sum(correct) / len(correct)} if correct else {}


class PlainMorphBert(CrossEncoder, CalibratedNetwork):
    """Trains over all of an item's candidates together. It is the ablation of `MorphBert`'s morphology."""

    def __init__(self, recipe: Recipe, load_encoder: EncoderLoader, labels: list[str]) -> None:
        super().__init__(recipe, load_encoder, labels)
        self.head = nn.Linear(self.encoder.width, 1, bias=False)
        nn.init.zeros_(self.head.weight)

    def score_options(self, items: Sequence[Item]) -> Tensor:
        inputs = []
        for item in items:
            context = mark_targets(*self.get_context(item))
            for option in item.options:
                gloss = self.format_gloss(item.target, option)
                spans = [(1, 1 + len(item.target))], [(0, len(gloss))]
                inputs.append(self.encoder.tokenize(context, Text(gloss, spans)))
        target, headword, gloss_mean = self.encoder(inputs).view(-1, 3, self.encoder.width).unbind(1)
        # The similarity term ranks sensibly before any training, which counts when examples are few.
        similarity = self.recipe.scale * cosine_similarity(target, headword + gloss_mean)
        logits: Tensor = similarity + self.head(target + gloss_mean).squeeze(1)
        return logits


class MorphBert(PlainMorphBert):
    """Also reads each candidate's own word-formation and morpheme senses, which use no gold."""

    reads_morphology = True

    def format_gloss(self, target: str, option: Option) -> str:
        pairs = zip(target, option.morphemes, strict=False)
        morphemes = "".join(f"{character}：{sense[:MORPHEME_LENGTH]}" for character, sense in pairs if sense)
        return super().format_gloss(target, option) + morphemes + (option.formation or "")
